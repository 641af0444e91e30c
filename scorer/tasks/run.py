"""Scores one input with a task."""

from collections.abc import Collection, Mapping
from typing import Any

from msgspec.structs import replace

from scorer.api import Score, ScoreRequest, WindowScore
from scorer.concurrency import map_together
from scorer.errors import InvalidRequest, quoted
from scorer.scoring.prompt import Prompt
from scorer.scoring.scorer import Scorer
from scorer.tasks.expand import row_candidates, row_messages
from scorer.tasks.fit import fitted_probabilities, log_probabilities
from scorer.tasks.lettered import Lettered, ask, total_usage, with_probabilities
from scorer.tasks.placeholders import as_text, fill, value_of
from scorer.tasks.task import Task, Window

_HARMLESS = frozenset({"task", "input", "model", "top_logprobs", "logprob_token_ids"})
_WINDOWS_AT_ONCE = 8
_SMALLEST_WINDOW = 64


def check_model(task: Task, model: str) -> None:
    if task.fit and task.fit.model != model:
        raise InvalidRequest(
            f"The task was fitted on {quoted(task.fit.model, 200)}, and this service has "
            f"{quoted(model, 200)}. Serve that model, or run `scorer calibrate` on this one.",
            param="task",
            code="fitted_on_another_model",
        )


async def run_task(
    scorer: Scorer, task: Task, request: ScoreRequest, sent: Collection[str] = ()
) -> Score:
    """`sent` names the fields that the caller gave, at their default values or not."""
    check_model(task, scorer.engine.model_name)
    fields = task.score_fields()
    taken = {*fields, "prompt", "messages", *(["candidates"] if task.candidates_from else [])}
    if task.question:
        taken |= {"mode", "separator", "eos", "normalize"}
    for name in sent:
        if name in taken or (task.fit and name not in _HARMLESS):
            raise InvalidRequest(
                f"`{name}` is decided by the task; leave it out.", param=name, code="set_by_task"
            )
    base = replace(request, task=None, input=None, **fields)
    values = request.input or {}
    if task.window:
        return await _over_windows(scorer, task, task.window, base, values)
    return await _fitted(scorer, task, base, values)


async def _over_windows(
    scorer: Scorer, task: Task, window: Window, base: ScoreRequest, values: Mapping[str, Any]
) -> Score:
    text = as_text(value_of(values, window.column), window.column)

    async def cover(span: tuple[int, int]) -> list[tuple[WindowScore, Score]]:
        start, end = span
        try:
            score = await _fitted(scorer, task, base, {**values, window.column: text[start:end]})
        except InvalidRequest as error:
            if error.code != "context_length_exceeded" or end - start <= _SMALLEST_WINDOW:
                raise
            # Some scripts take several tokens a character. Use two smaller windows.
            middle, margin = (start + end) // 2, min(window.overlap, (end - start) // 4) // 2
            return await cover((start, middle + margin)) + await cover((middle - margin, end))
        return [(WindowScore(start, end, score.probabilities[window.highest]), score)]

    covered = await map_together(cover, window_spans(len(text), window), _WINDOWS_AT_ONCE)
    windows, scores = zip(*(pair for pairs in covered for pair in pairs), strict=True)
    # By the other labels' share, which still differs where the probability has rounded to 1.
    highest: Score = min(
        scores,
        key=lambda s: (
            -s.probabilities[window.highest],
            sum(p for label, p in s.probabilities.items() if label != window.highest),
        ),
    )
    return replace(highest, windows=list(windows), usage=total_usage(list(scores)))


def window_spans(length: int, window: Window) -> list[tuple[int, int]]:
    """Any stretch of up to `overlap` characters lies whole in some window."""
    starts = range(0, max(length - window.overlap, 1), window.chars - window.overlap)
    return [(start, min(start + window.chars, length)) for start in starts]


async def _fitted(
    scorer: Scorer, task: Task, base: ScoreRequest, values: Mapping[str, Any]
) -> Score:
    if not (fit := task.fit):
        return await _unfitted(scorer, task, base, values)
    asked = base.logprob_token_ids
    score = await _unfitted(
        scorer, task, replace(base, logprob_token_ids=fit.token_ids + (asked or [])), values
    )
    read, width = score.token_id_logprobs or [], len(fit.token_ids)
    probabilities = fitted_probabilities(fit, log_probabilities(score), read[:width])
    score = replace(score, token_id_logprobs=None if asked is None else read[width:])
    return with_probabilities(score, dict(zip(score.probabilities, probabilities, strict=True)))


async def _unfitted(
    scorer: Scorer, task: Task, base: ScoreRequest, values: Mapping[str, Any]
) -> Score:
    if (candidates := row_candidates(task, values)) is not None:
        base = replace(base, candidates=candidates)
    if question := task.question:
        described = {
            fill(label, values): fill(text, values) for label, text in question.descriptions.items()
        }
        options = {label: described.get(label, label) for label in base.candidates or ()}
        lettered = Lettered(
            fill(question.state, values),
            fill(question.instructions, values),
            options,
            question.orders,
        )
        score = await ask(scorer, lettered, base)
        entries = {entry.candidate: entry for entry in score.candidates}
        return replace(score, candidates=[entries[label] for label in base.candidates or ()])
    if task.prompt is None:
        return await scorer.score(replace(base, messages=row_messages(task.messages or [], values)))
    text = fill(task.prompt, values, literal=scorer.tokenizer.activate)
    return await scorer.score(base, Prompt(text, ending=fill(task.prompt, values)))
