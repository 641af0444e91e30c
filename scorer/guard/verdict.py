"""The prompt-injection guard: a probe, or a lettered question that was fitted to labelled rows."""

import asyncio
import hashlib
from collections.abc import Collection

import msgspec
import numpy as np
from msgspec.structs import replace

from scorer.admission.estimate import Estimate
from scorer.api import BareScore, GuardRequest, GuardResult, Notice, Score, ScoreRequest, Source
from scorer.concurrency import off_loop
from scorer.errors import InvalidRequest, ScorerError
from scorer.guard.probing import count_probing, probe_text
from scorer.guard.question import ask_question
from scorer.guard.redaction import redacted
from scorer.guard.stored_probes import probe_for
from scorer.questions.apply import apply_task, check_request
from scorer.questions.counting import CountInput, TaskCounter
from scorer.scoring.assembly import score_id
from scorer.scoring.scorer import Scorer
from scorer.tasks.files import load_task
from scorer.tasks.guard_probe import Probe
from scorer.tasks.placeholders import as_text, value_of
from scorer.tasks.task import BENIGN, INJECTION, Task

_DEFAULT_THRESHOLD = 0.5
_NEED_TOKENS = ("top_logprobs", "logprob_token_ids", "chat_template_kwargs")
_UNFITTED = Notice(
    "unfitted_guard",
    "This task asks a question that was not fitted, which is near chance on small models. Use the "
    "task `guard`, or fit this one to labelled rows with `scorer calibrate`.",
)


def check_guard_task(task: Task) -> None:
    if task.columns() != ["text"] or INJECTION not in (task.fixed_labels() or ()):
        raise ScorerError(
            "The task `guard` must read the one column `text`, and have a label `injection`."
        )
    if task.window and task.window.highest != INJECTION:
        raise ScorerError("The task `guard` must have `injection` as its `window.highest`.")


def is_guard(task: Task) -> bool:
    """The built-in guard, and any file that was copied or fitted from it."""
    return bool(
        task.probe
        or (task.window and task.window.highest == INJECTION and task.columns() == ["text"])
    )


class Guard:
    def __init__(self, scorer: Scorer, served: Task) -> None:
        self._scorer = scorer
        self._model = scorer.model
        self._served = served
        self._built_in = _as_scored(load_task("guard"))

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
        if task is not self._served and not is_guard(task):
            return await apply_task(self._scorer, task, request, sent)
        source = task.probe.source if task.probe else "tool_output"
        answering = self._answering(task)
        # Jobs send the built-in task whole, and by it mean the served guard with its threshold.
        is_built_in = _as_scored(task) == self._built_in
        threshold = _threshold(None if is_built_in else task.threshold, answering.threshold)
        return await self._score(answering, request, sent, source, threshold)

    def counter(self, task: Task) -> CountInput:
        """What `score` costs. A probe reads a text once, where the question has orders."""
        if not (task := self._answering(task)).probe:
            return TaskCounter(task).count

        def count(estimate: Estimate, request: ScoreRequest) -> None:
            count_probing(estimate, _text_of(request))

        return count

    def _answering(self, task: Task) -> Task:
        """A `[probe]` table with no fit stands for the service's guard."""
        return self._served if task.probe and not task.probe.fit else task

    async def _score(
        self,
        task: Task,
        request: ScoreRequest,
        sent: Collection[str],
        source: Source,
        threshold: float,
    ) -> Score:
        check_request(self._model, task.without_probe(), sent)
        if task.probe:
            fields = replace(request, **task.score_fields())
            return await self._by_probe(task.probe, fields, source, threshold)
        if task is self._served and not task.fit:
            raise InvalidRequest(
                "The served guard file has no fit, so nothing shows that it works on this model. "
                "Serve one that `scorer fit-guard` or `scorer calibrate` wrote.",
                code="unfitted_guard",
            )
        score = await ask_question(self._scorer, task, request, _text_of(request), threshold)
        return replace(
            score,
            guard=_digest(_as_scored(replace(task, threshold=threshold))),
            warnings=score.warnings if task.fit else [*score.warnings, _UNFITTED],
        )

    async def _by_probe(
        self, probe: Probe, request: ScoreRequest, source: Source, threshold: float
    ) -> Score:
        text = _text_of(request)
        fit = await asyncio.to_thread(probe_for, self._model, probe.fit)  # It may read a file.
        if name := next((name for name in _NEED_TOKENS if getattr(request, name)), None):
            raise InvalidRequest(
                f"The guard's probe reads hidden states and has no answer tokens, so `{name}` has "
                "no meaning. Leave it out.",
                param=name,
                code="set_by_task",
            )
        found = await probe_text(self._model, fit, source, text, threshold)
        log_odds = found.log_odds / request.temperature
        return BareScore(
            id=score_id(),
            object="score",
            model=self._model.name,
            choice=INJECTION if _share(found.log_odds) >= threshold else BENIGN,
            probabilities={BENIGN: _share(-log_odds), INJECTION: _share(log_odds)},
            candidates=[],
            windows=found.windows,
            method="probe",
            spans=found.spans,
            guard=_digest(fit.digest, source, threshold),
            usage=found.usage,
            warnings=[],
        )


def _as_scored(task: Task) -> Task:
    return replace(task, version=None, label=None, labels_are=None)


def _share(log_odds: float) -> float:
    return float(np.exp(-np.logaddexp(0, -log_odds)))


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:16]


def _text_of(request: ScoreRequest) -> str:
    return as_text(value_of(request.input or {}, "text"), "text")


def _threshold(*choices: float | None) -> float:
    return next((value for value in choices if value is not None), _DEFAULT_THRESHOLD)
