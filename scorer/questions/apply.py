"""Scores one input with a task."""

from collections.abc import Collection, Mapping
from typing import Any

from msgspec.structs import asdict, replace

from scorer.api import Score, ScoreRequest
from scorer.concurrency import off_loop
from scorer.errors import InvalidRequest
from scorer.questions.counting import TaskCounter
from scorer.questions.lettered import Lettered, ask, with_probabilities
from scorer.questions.windows import over_windows
from scorer.scoring.next_token import ReadoutRequest
from scorer.scoring.scorer import Scorer
from scorer.tasks.expand import row_candidates, row_messages
from scorer.tasks.fit import fitted_probabilities, log_probabilities
from scorer.tasks.placeholders import as_text, fill, value_of
from scorer.tasks.task import Task
from scorer.text.prompt import Prompt

_HARMLESS = frozenset({"task", "input", "model", "cache_salt", "top_logprobs", "logprob_token_ids"})


async def apply_task(
    scorer: Scorer, task: Task, request: ScoreRequest, sent: Collection[str] = ()
) -> Score:
    """`sent` names the fields that the caller gave, at their default values or not."""
    task.check_fitted_on(scorer.model.name)
    scorer.model.check_name(task.model)
    fields = task.score_fields()
    taken = {*fields, "prompt", "messages", *(["candidates"] if task.candidates_from else [])}
    if task.question:
        taken |= {"mode", "separator", "eos", "normalize"}
    for name in sent:
        if name in taken or (task.fit and name not in _HARMLESS):
            raise InvalidRequest(
                f"`{name}` is decided by the task; leave it out.", param=name, code="set_by_task"
            )
    await scorer.model.admit(lambda estimate: TaskCounter(task).count(estimate, request))
    base = replace(request, task=None, input=None, **fields)
    values = request.input or {}
    if window := task.window:
        score = await over_windows(
            as_text(value_of(values, window.column), window.column),
            window,
            lambda text: _fitted(scorer, task, base, {**values, window.column: text}),
        )
    else:
        score = await _fitted(scorer, task, base, values)
    notice = task.precision_notice(scorer.model.engine.info.precision)
    return replace(score, warnings=[*score.warnings, notice]) if notice else score


async def _fitted(
    scorer: Scorer, task: Task, base: ScoreRequest, values: Mapping[str, Any]
) -> Score:
    if not (fit := task.fit):
        return await _unfitted(scorer, task, base, values)
    asked = base.logprob_token_ids
    if fit.read_after == "context":
        base = ReadoutRequest(**asdict(base), context_ids=fit.token_ids)
    else:
        base = replace(base, logprob_token_ids=fit.token_ids + (asked or []))
    score = await _unfitted(scorer, task, base, values)
    read, width = score.token_id_logprobs or [], len(fit.token_ids)
    probabilities = await off_loop(
        lambda: fitted_probabilities(fit, log_probabilities(score), read[:width]),
        tokens=width * len(fit.weights) // 8,
    )
    score = replace(score, token_id_logprobs=None if asked is None else read[width:])
    return with_probabilities(score, dict(zip(score.probabilities, probabilities, strict=True)))


async def _unfitted(
    scorer: Scorer, task: Task, base: ScoreRequest, values: Mapping[str, Any]
) -> Score:
    base, asked = await off_loop(lambda: _filled(scorer, task, base, values))
    if not isinstance(asked, Lettered):
        return await scorer.score(base, asked)
    score = await ask(scorer, asked, base)
    entries = {entry.candidate: entry for entry in score.candidates}
    return replace(score, candidates=[entries[label] for label in base.candidates or ()])


def _filled(
    scorer: Scorer, task: Task, base: ScoreRequest, values: Mapping[str, Any]
) -> tuple[ScoreRequest, Lettered | Prompt | None]:
    if (candidates := row_candidates(task, values)) is not None:
        base = replace(base, candidates=candidates)
    if question := task.question:
        described = {
            fill(label, values): fill(text, values) for label, text in question.descriptions.items()
        }
        options = {label: described.get(label, label) for label in base.candidates or ()}
        state, instructions = fill(question.state, values), fill(question.instructions, values)
        return base, Lettered(state, instructions, options, question.orders)
    if task.prompt is None:
        return replace(base, messages=row_messages(task.messages or [], values)), None
    text = fill(task.prompt, values, literal=scorer.model.tokenizer.activate)
    return base, Prompt(text, ending=fill(task.prompt, values))
