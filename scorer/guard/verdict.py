"""The prompt-injection guard: a probe where the model has one, and a lettered question if not."""

import asyncio
import secrets
from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from scorer.admission.estimate import Estimate
from scorer.api import (
    CandidateScore,
    GuardRequest,
    GuardResult,
    Notice,
    Score,
    ScoreRequest,
    Source,
)
from scorer.concurrency import off_loop
from scorer.errors import InvalidRequest, ScorerError, quoted
from scorer.guard.probing import Findings, count_probing, probe_text
from scorer.guard.question import ask_question
from scorer.guard.redaction import redacted
from scorer.guard.stored_probes import stored_probe
from scorer.questions.apply import apply_task, check_request
from scorer.questions.counting import CountInput, TaskCounter
from scorer.scoring.scorer import Scorer
from scorer.tasks.guard_probe import ProbeFit
from scorer.tasks.placeholders import as_text, value_of
from scorer.tasks.task import BENIGN, INJECTION, Task

_DEFAULT_THRESHOLD = 0.5
_UNRELIABLE = "The guard asked a lettered question, which is near chance on small models, since"
_NO_PROBE = "this model has no probe. Run `scorer fit-guard`, which needs no labels."
_NO_STATES = (
    "this engine reads no hidden states. Serve the model on the tree pass and run "
    "`scorer fit-guard`, or fit the question to labelled rows with `scorer calibrate`."
)
_TOKENS_WANTED = (
    "a probe has no answer tokens. Leave out `top_logprobs`, `logprob_token_ids` and "
    "`chat_template_kwargs` to use the one that is shipped, or that `scorer fit-guard` makes."
)
_NO_PROBE_IN_FILE = "the served file has no probe. Use `scorer fit-guard` or `scorer calibrate`."


def check_guard_task(task: Task) -> None:
    if task.columns() != ["text"] or INJECTION not in (task.fixed_labels() or ()):
        raise ScorerError(
            "The task `guard` must read the one column `text`, and have a label `injection`."
        )
    if task.window and task.window.highest != INJECTION:
        raise ScorerError("The task `guard` must have `injection` as its `window.highest`.")


class Guard:
    def __init__(self, scorer: Scorer, served: Task) -> None:
        self._scorer = scorer
        self._model = scorer.model
        self._served = served

    async def judge(self, request: GuardRequest) -> GuardResult:
        threshold = _threshold(request.threshold, self._served.threshold)
        asked = ScoreRequest(input={"text": request.text})
        score = await self._score(self._served, asked, (), request.source, threshold)
        probability, spans = score.probabilities[INJECTION], score.spans or []
        text = None
        if request.redact:
            passages = ((span.start, span.end) for span in spans)
            text = await off_loop(lambda: redacted(request.text, passages), tokens=len(spans))
        return GuardResult(
            model=score.model,
            probability=probability,
            threshold=threshold,
            flagged=probability >= threshold,
            warnings=score.warnings,
            windows=score.windows or [],
            method=score.method or "question",
            spans=spans,
            text=text,
        )

    async def score(self, task: Task, request: ScoreRequest, sent: Collection[str]) -> Score:
        """Applies any task. For a guard, that is what `judge` finds, so jobs give the same."""
        if not task.probe and task is not self._served:
            return await apply_task(self._scorer, task, request, sent)
        source = task.probe.source if task.probe else "tool_output"
        task = self._answering(task)
        return await self._score(task, request, sent, source, _threshold(task.threshold))

    def counter(self, task: Task) -> CountInput:
        """What `score` costs. A probe reads a text once, where the question has orders."""
        if not task.probe:
            return TaskCounter(task).count
        task = self._answering(task)
        count_question = TaskCounter(task).count
        try:
            has_probe = isinstance(self._probe_or_cause(task, ScoreRequest()), ProbeFit)
        except ScorerError:  # Each item gets that error in its turn.
            has_probe = False

        def count(estimate: Estimate, request: ScoreRequest) -> None:
            if has_probe and not _wants_tokens(request):
                count_probing(estimate, _text_of(request))
            else:
                count_question(estimate, request)

        return count

    def _answering(self, guard: Task) -> Task:
        return guard if guard.probe and guard.probe.fit else self._served

    async def _score(
        self,
        task: Task,
        request: ScoreRequest,
        sent: Collection[str],
        source: Source,
        threshold: float,
    ) -> Score:
        check_request(self._model, task, sent)
        text = _text_of(request)
        fit = await asyncio.to_thread(self._probe_or_cause, task, request)  # It may read a file.
        if isinstance(fit, str):
            score = await ask_question(self._scorer, task, request, text, threshold)
            unfitted = [] if task.fit else [Notice("unfitted_guard", f"{_UNRELIABLE} {fit}")]
            return replace(score, warnings=[*score.warnings, *unfitted])
        found = await probe_text(self._model, fit, source, text, threshold)
        return self._as_score(found, fit, task, request.temperature)

    def _probe_or_cause(self, task: Task, request: ScoreRequest) -> ProbeFit | str:
        if not (hidden := self._model.engine.info.hidden):
            return _NO_STATES
        if not task.probe:
            return _NO_PROBE_IN_FILE
        if _wants_tokens(request):
            return _TOKENS_WANTED
        if not (fit := task.probe.fit or stored_probe(self._model.name)):
            return _NO_PROBE
        if (
            fit.model != self._model.name
            or fit.width != hidden.width
            or max(fit.layers) > hidden.layers
        ):
            raise InvalidRequest(
                f"The probe was fitted on {quoted(fit.model, 200)}, which is not this service's "
                "model or no longer has its shape. Run `scorer fit-guard` again.",
                param="task",
                code="fitted_on_another_model",
            )
        return fit

    def _as_score(self, found: Findings, fit: ProbeFit, task: Task, temperature: float) -> Score:
        """A probe's outcomes are the two labels themselves: each is one step, with no tokens, and
        together they hold all the mass."""
        signs = {label: -1 if label == BENIGN else 1 for label in task.fixed_labels() or ()}

        def logprob(label: str, temperature: float = 1) -> float:
            return -float(np.logaddexp(0, -signs[label] * found.log_odds / temperature))

        shares = {label: float(np.exp(logprob(label, temperature))) for label in signs}
        choice = INJECTION if found.log_odds >= 0 else BENIGN
        return Score(
            id=f"score-{secrets.token_hex(12)}",
            object="score",
            model=self._model.name,
            choice=choice,
            probabilities=shares,
            candidate_mass=1.0,
            separator="",
            candidates=[
                CandidateScore(label, share, logprob(label), logprob(label), label == choice, [])
                for label, share in shares.items()
            ],
            windows=found.windows,
            method="probe",
            spans=found.spans,
            usage=found.usage,
            warnings=[],
        )


def _text_of(request: ScoreRequest) -> str:
    return as_text(value_of(request.input or {}, "text"), "text")


def _wants_tokens(request: ScoreRequest) -> bool:
    named = request.logprob_token_ids is not None
    return bool(named or request.top_logprobs or request.chat_template_kwargs)


def _threshold(*choices: float | None) -> float:
    return next((value for value in choices if value is not None), _DEFAULT_THRESHOLD)
