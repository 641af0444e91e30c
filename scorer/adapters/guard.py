"""/v1/guard: the prediction of the service's guard, as a verdict on a text."""

from scorer.guard.redaction import redacted
from scorer.guard.service_guard import ServiceGuard
from scorer.predict.compile import compile_guard, served_guard, threshold_of
from scorer.predict.predictor import Input
from scorer.protocol.api import ScoreRequest, TaskVersion
from scorer.protocol.guard import GuardRequest, GuardResult
from scorer.runtime.concurrency import run_in_thread
from scorer.runtime.trace import current_trace
from scorer.scoring.scorer import Scorer
from scorer.tasks.task import GUARD, INJECTION


async def check_text(
    scorer: Scorer, guard: ServiceGuard, version: TaskVersion, request: GuardRequest
) -> GuardResult:
    task = served_guard(guard, request.source, request.threshold)
    plan = compile_guard(task, scorer, guard).plan(Input(ScoreRequest(), {"text": request.text}))
    await scorer.model.admit(plan.count)
    found = await plan.run()
    probability, spans, text = found.probabilities[INJECTION], found.spans or [], None
    if request.redact:
        passages = ((span.start, span.end) for span in spans)
        text = await run_in_thread(lambda: redacted(request.text, passages), tokens=len(spans))
    assert found.method
    flagged = probability >= threshold_of(task)
    current_trace().verdicts.append((GUARD, flagged))
    return GuardResult(
        model=scorer.model.name,
        probability=probability,
        threshold=threshold_of(task),
        flagged=flagged,
        warnings=found.warnings,
        windows=found.windows or [],
        method=found.method,
        spans=spans,
        text=text,
        task=version,
        guard=found.guard,
    )
