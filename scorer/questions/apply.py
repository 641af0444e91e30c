"""Scores one input with a task."""

from collections.abc import Collection, Mapping
from typing import Any

from msgspec.structs import asdict, replace

from scorer.api import BareScore, Notice, Score, ScoreRequest
from scorer.concurrency import off_loop
from scorer.errors import InvalidRequest
from scorer.model import Model
from scorer.questions.counting import TaskCounter
from scorer.questions.filling import fill_task
from scorer.questions.lettered import Lettered, ask, with_probabilities
from scorer.questions.prompt_states import check_readable, read_states
from scorer.questions.windows import over_windows
from scorer.scoring.assembly import score_id
from scorer.scoring.next_token import ReadoutRequest
from scorer.scoring.scorer import Scorer
from scorer.tasks.fit import fitted_probabilities, log_probabilities, skips_labels
from scorer.tasks.hidden import HiddenFit, Singles
from scorer.tasks.placeholders import as_text, value_of
from scorer.tasks.task import AMONG_EXAMPLES, Fit, Task

_HARMLESS = frozenset(
    {
        "task",
        "input",
        "model",
        "cache_salt",
        "candidate_logprobs",
        "fallback_separator",
        "top_logprobs",
        "logprob_token_ids",
    }
)
_AMONG_EXAMPLES = Notice(
    AMONG_EXAMPLES, "The task shows this input with its answer, so the score tests nothing."
)


def check_request(model: Model, task: Task, sent: Collection[str]) -> None:
    task.check_fitted_on(model.served)
    model.check_name(task.model)
    fields = task.score_fields()
    taken = {*fields, "prompt", "messages", *(["candidates"] if task.candidates_from else [])}
    if task.question:
        taken |= {"mode", "separator", "eos", "normalize"}
    if task.needs_every_label():
        taken.add("top_candidates")
    for name in sent:
        if name in taken or (task.fit and name not in _HARMLESS):
            raise InvalidRequest(
                f"`{name}` is decided by the task; leave it out.", param=name, code="set_by_task"
            )


async def apply_task(
    scorer: Scorer, task: Task, request: ScoreRequest, sent: Collection[str] = ()
) -> Score:
    """`sent` names the fields that the caller gave, at their default values or not."""
    check_request(scorer.model, task, sent)
    await scorer.model.admit(lambda estimate: TaskCounter(task).count(estimate, request))
    base = replace(task.applied_to(request), task=None, input=None)
    values = request.input or {}
    if window := task.window:
        score = await over_windows(
            as_text(value_of(values, window.column), window.column),
            window,
            lambda text: _fitted(scorer, task, base, {**values, window.column: text}),
        )
    elif task.fit and task.fit.hidden:
        score = await _from_states(scorer, task, task.fit, task.fit.hidden, base, values)
    else:
        score = await _fitted(scorer, task, base, values)
    if len(task.examples) > 0 and await off_loop(lambda: task.is_example(values)):
        score = replace(score, warnings=[*score.warnings, _AMONG_EXAMPLES])
    return _decided(task, score)


def _decided(task: Task, score: Score) -> Score:
    """Applies the task's `threshold` and `abstain.below`."""
    shares = score.probabilities
    if task.threshold is not None and (flagged := task.flagged_label()) is not None:
        others = [label for label in shares if label != flagged]
        if shares[flagged] >= task.threshold or not others:
            score = replace(score, choice=flagged)
        else:
            score = replace(score, choice=max(others, key=shares.__getitem__))
    if (below := task.abstains_below()) is not None:
        score = replace(score, abstained=shares[score.choice] < below or bool(score.abstained))
    return score


async def _from_states(
    scorer: Scorer,
    task: Task,
    fit: Fit,
    hidden: HiddenFit,
    base: ScoreRequest,
    values: Mapping[str, Any],
) -> Score:
    """`abstained` says only whether the input is too far from the fitted rows."""
    check_readable(scorer.model, hidden)
    is_bare, layers = skips_labels(task, base), (hidden.mean_layers, hidden.last_layers)
    states, usage = await read_states(scorer, task, values, *layers, labels_follow=not is_bare)
    if is_bare:
        labels = task.fixed_labels() or []
        shares = await off_loop(
            lambda: fitted_probabilities(fit, [0.0] * len(labels), [], states),
            tokens=hidden.work,
        )
        bare = BareScore(
            id=score_id(),
            object="score",
            model=scorer.model.name,
            choice="",
            probabilities={},
            candidates=[],
            usage=usage,
            warnings=[],
        )
        score = with_probabilities(bare, dict(zip(labels, shares, strict=True)))
    else:
        score = await _fitted(scorer, task, base, values, states)
        score.usage.computed_tokens += usage.computed_tokens
        score.usage.cached_tokens = usage.cached_tokens
        # Its advice is to change the prompt, which would spoil the fit.
        score.warnings = [notice for notice in score.warnings if notice.code != "low_mass"]
    if task.abstain and task.abstain.beyond is not None:
        distance = await off_loop(lambda: hidden.distance(states), tokens=hidden.work)
        score.abstained = distance > task.abstain.beyond
    return score


async def _fitted(
    scorer: Scorer,
    task: Task,
    base: ScoreRequest,
    values: Mapping[str, Any],
    states: Singles | None = None,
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
        lambda: fitted_probabilities(fit, log_probabilities(score), read[:width], states),
        tokens=width * len(fit.weights) // 8 + (fit.hidden.work if fit.hidden else 0),
    )
    score = replace(score, token_id_logprobs=None if asked is None else read[width:])
    return with_probabilities(score, dict(zip(score.probabilities, probabilities, strict=True)))


async def _unfitted(
    scorer: Scorer, task: Task, base: ScoreRequest, values: Mapping[str, Any]
) -> Score:
    base, asked, shared_text = await off_loop(lambda: fill_task(scorer.model, task, base, values))
    if not isinstance(asked, Lettered):
        return await scorer.score(base, asked, shared_text)
    score = await ask(scorer, asked, base)
    entries = {entry.candidate: entry for entry in score.candidates}
    return replace(score, candidates=[entries[label] for label in base.candidates or ()])
