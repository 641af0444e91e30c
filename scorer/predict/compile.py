"""Turns a stored task into a predictor. No other code that runs a task looks at its tables.

Only the task's content counts, so a task answers alike whether it is served, inline or in a job.
"""

from functools import cache, partial

from msgspec.structs import replace

from scorer.errors import InvalidRequest
from scorer.guard.service_guard import ServiceGuard
from scorer.predict.candidates import Candidates, Labels
from scorer.predict.fitted import Calibrated, HiddenReadout
from scorer.predict.guard_question import GuardQuestion
from scorer.predict.hidden_states import StateReader
from scorer.predict.multiple_choice import MultipleChoice
from scorer.predict.outputs import Outputs
from scorer.predict.predictor import Deferred, Predictor
from scorer.predict.query_likelihood import QueryLikelihood
from scorer.predict.ranking import Ranking
from scorer.predict.rules import (
    Rule,
    WithRules,
    abstain_below,
    choose_by_threshold,
    warn_of_examples,
)
from scorer.predict.templates import AsSent, MessagesTemplate, RawTemplate
from scorer.predict.token_probe import TokenProbe
from scorer.predict.windowed import Windowed
from scorer.protocol.api import ScoreRequest, Source
from scorer.scoring.scorer import Scorer
from scorer.tasks.files import load_task
from scorer.tasks.readouts import guard_digest
from scorer.tasks.rerank import Rerank
from scorer.tasks.task import GUARD, Task

_ALWAYS_SAFE = {"task", "input", "model", "cache_salt", "fallback_separator"}
# The fields that leave a fit's numbers as they are.
_SAFE_WITH_A_FIT = _ALWAYS_SAFE | {"candidate_logprobs", "top_logprobs", "logprob_token_ids"}


def compile_task(task: Task | None, scorer: Scorer, guard: ServiceGuard | None = None) -> Predictor:
    """None is a request without a task. `guard` answers in place of a task whose `probe` has no
    fit."""
    if task is None:
        return Candidates(scorer, AsSent(), Labels(Task()))
    if guard and task.probe and not task.probe.fit:
        # Jobs send the built-in task whole, and by it mean the served guard with its threshold.
        own_threshold = None if _as_scored(task) == _built_in_guard() else task.threshold
        return compile_guard(served_guard(guard, task.probe.source, own_threshold), scorer, guard)
    task.check_fitted_on(scorer.model.served)
    threshold = threshold_of(task)
    if task.probe:
        return _with_rules(TokenProbe(scorer.model, task.probe, threshold), task, scorer, [])

    predictor: Predictor
    if task.outputs:
        reader = state_reader(task, scorer)
        predictor = Outputs(scorer, _template(task), reader, task.outputs, task.line_end())
        return _with_rules(predictor, task, scorer, [])
    if task.rerank:
        return _with_rules(_ranking(task, task.rerank, scorer), task, scorer, [])
    if task.question:
        predictor = MultipleChoice(scorer, task.question, Labels(task))
    else:
        predictor = Candidates(scorer, _template(task), Labels(task))
    if task.fit:
        predictor = calibrated = Calibrated(predictor, task.fit)
        if hidden := task.fit.hidden:
            reader, labels = state_reader(task, scorer), task.fixed_labels() or []
            beyond = task.abstain.beyond if task.abstain else None
            predictor = HiddenReadout(calibrated, hidden, reader, labels, beyond)
    if task.window:
        predictor = Windowed(predictor, task.window)

    rules: list[Rule] = [partial(warn_of_examples, task.is_example)] * bool(task.examples)
    has_threshold = task.threshold is not None or (task.window and task.is_guard())
    if has_threshold and (flagged := task.flagged_label()) is not None:
        rules.append(partial(choose_by_threshold, flagged, threshold))
    if (below := task.abstains_below()) is not None:
        rules.append(partial(abstain_below, below))
    predictor = _with_rules(predictor, task, scorer, rules)
    if task.is_guard():
        digest = guard_digest(_as_scored(replace(task, threshold=threshold)))
        predictor = GuardQuestion(predictor, threshold, digest, task.is_fitted())
    return predictor


def state_reader(task: Task, scorer: Scorer) -> StateReader:
    """A fit is made and applied through this, so both see the same states."""
    task = task.for_states()
    question = task.question and MultipleChoice(scorer, task.question, Labels(task))
    return StateReader(scorer.model, question or _template(task), task.text_columns)


def served_guard(
    guard: ServiceGuard, source: Source | None = None, threshold: float | None = None
) -> Task:
    """The service's guard, with a request's `source` and `threshold` in place of its own."""
    if not (guard.given.probe or guard.given.fit):
        raise InvalidRequest(
            "The served guard file has no fit, so nothing shows that it works on this model. "
            "Serve none, or one that `scorer fit-guard` or `scorer calibrate` wrote.",
            code="unfitted_guard",
        )
    return guard.given.with_choices(source, threshold)


def compile_guard(asked: Task, scorer: Scorer, guard: ServiceGuard) -> Predictor:
    """`asked` is from `served_guard`. If it has no fit, each run looks for the model's."""
    if asked.is_fitted() or not asked.probe:
        return compile_task(asked, scorer)
    source = asked.probe.source

    async def find() -> Predictor:
        fitted = (await guard.fitted(source)).with_choices(source, threshold_of(asked))
        return compile_task(fitted, scorer)

    unfitted = asked if scorer.model.engine.info.hidden else _built_in_guard().without_probe()
    return Deferred(find, like=compile_task(unfitted, scorer))


def threshold_of(task: Task) -> float:
    return 0.5 if task.threshold is None else task.threshold


def _ranking(task: Task, table: Rerank, scorer: Scorer) -> Ranking:
    model, template, by_likelihood = scorer.model, _template(task), task.candidates is None
    judge: Predictor = Candidates(scorer, template, Labels(task))
    if by_likelihood:
        judge = QueryLikelihood(model, task.prompt or "", template, table)
    takes_instruction = "instruction" in task.text_columns
    return Ranking(model, judge, template, table, by_likelihood, takes_instruction)


def _template(task: Task) -> RawTemplate | MessagesTemplate:
    return MessagesTemplate(task) if task.prompt is None else RawTemplate(task)


def _with_rules(predictor: Predictor, task: Task, scorer: Scorer, rules: list[Rule]) -> Predictor:
    fields = task.score_fields()
    refused = {*fields, "prompt", "messages"}
    if task.candidates_from:
        refused.add("candidates")
    if task.question:
        refused |= {"mode", "separator", "eos", "normalize"}
    if task.needs_every_label():
        refused.add("top_candidates")
    if task.outputs or task.rerank:
        refused |= set(ScoreRequest.__struct_fields__) - _ALWAYS_SAFE
    if task.fit:
        refused |= set(ScoreRequest.__struct_fields__) - _SAFE_WITH_A_FIT
        fields["fallback_separator"] = task.fit.fallback_separator
    defaults = {"candidate_logprobs": task.candidate_logprobs}
    return WithRules(predictor, scorer.model, fields, defaults, refused, rules)


def _as_scored(task: Task) -> Task:
    return replace(task, version=None, label=None, labels_are=None)


@cache
def _built_in_guard() -> Task:
    return _as_scored(load_task(GUARD))
