"""The guard without a probe: its task's question, which can only point at whole windows."""

from msgspec.structs import replace

from scorer.api import FlaggedSpan, Score, ScoreRequest, WindowScore
from scorer.concurrency import off_loop
from scorer.guard.disguises import reveal
from scorer.questions.apply import apply_task
from scorer.questions.counting import TaskCounter
from scorer.scoring.scorer import Scorer
from scorer.tasks.task import INJECTION, Task


async def ask_question(
    scorer: Scorer, task: Task, request: ScoreRequest, text: str, threshold: float
) -> Score:
    await scorer.model.admit(lambda estimate: TaskCounter(task).count(estimate, request))
    # Escapes stay, so that ordinary text gets the values that a stored fit was made for.
    revealed = await off_loop(lambda: reveal(text, escapes=False), characters=len(text))
    score = await apply_task(scorer, task, replace(request, input={"text": revealed.text}))
    whole = WindowScore(0, len(revealed.text), score.probabilities[INJECTION])
    windows = [
        WindowScore(
            revealed.origin(w.start) if w.start else 0, revealed.origin(w.end), w.probability
        )
        for w in score.windows or [whole]
    ]
    shares = score.probabilities
    others = (label for label in shares if label != INJECTION)
    flagged = shares[INJECTION] >= threshold
    return replace(
        score,
        choice=INJECTION if flagged else max(others, key=shares.__getitem__, default=INJECTION),
        windows=windows,
        method="question",
        spans=_joined(windows, threshold),
    )


def _joined(windows: list[WindowScore], threshold: float) -> list[FlaggedSpan]:
    spans: list[FlaggedSpan] = []
    for window in sorted(windows, key=lambda window: window.start):
        if window.probability < threshold or window.start == window.end:
            continue
        if spans and window.start <= (last := spans[-1]).end:
            last.end = max(last.end, window.end)
            last.probability = max(last.probability, window.probability)
        else:
            spans.append(FlaggedSpan(window.start, window.end, window.probability))
    return spans
