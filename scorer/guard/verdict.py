"""The prompt-injection guard: the task named `guard`, and a threshold."""

import re

from scorer.api import GuardRequest, GuardResult, Notice, ScoreRequest, WindowScore
from scorer.errors import ScorerError
from scorer.questions.apply import apply_task
from scorer.scoring.scorer import Scorer
from scorer.tasks.task import Task

_INJECTION = "injection"
_DEFAULT_THRESHOLD = 0.5
_MEASURED_SMALL_MODELS = re.compile(r"SmolLM2-(135M|360M|1\.7B)", re.IGNORECASE)
_UNFITTED = Notice(
    "unfitted_guard",
    "Unfitted, the guard is unreliable on a model this small, and near chance on the smallest. "
    "Fit it with `scorer calibrate`, or serve a larger model.",
)


def check_guard_task(task: Task) -> None:
    if task.columns() != ["text"] or _INJECTION not in (task.fixed_labels() or ()):
        raise ScorerError(
            "The task `guard` must read the one column `text`, and have a label `injection`."
        )
    if task.window and task.window.highest != _INJECTION:
        raise ScorerError("The task `guard` must have `injection` as its `window.highest`.")


async def judge(scorer: Scorer, task: Task, request: GuardRequest) -> GuardResult:
    """Raises unless every window was scored, so that a failure can never read as clean."""
    score = await apply_task(scorer, task, ScoreRequest(input={"text": request.text}))
    probability = score.probabilities[_INJECTION]
    threshold = next(
        t for t in (request.threshold, task.threshold, _DEFAULT_THRESHOLD) if t is not None
    )
    unreliable = not task.fit and _MEASURED_SMALL_MODELS.search(score.model)
    return GuardResult(
        model=score.model,
        probability=probability,
        threshold=threshold,
        flagged=probability >= threshold,
        warnings=[*score.warnings, *([_UNFITTED] if unreliable else [])],
        windows=score.windows or [WindowScore(0, len(request.text), probability)],
    )
