"""The guard without a probe: its task's question, which can only point at whole windows."""

from dataclasses import dataclass

from scorer.guard.normalize import normalize_text
from scorer.guard.passages import merged
from scorer.predict.predictor import Input, Plan, Predictor
from scorer.protocol.api import FlaggedSpan, Notice, WindowScore
from scorer.runtime.concurrency import run_in_thread
from scorer.scoring.prediction import Prediction
from scorer.tasks.placeholders import text_of
from scorer.tasks.task import INJECTION

_UNFITTED = Notice(
    "unfitted_guard",
    "This task asks a question that was not fitted, which is near chance on small models. Use the "
    "task `guard`, or fit this one to labelled rows with `scorer calibrate`.",
)


@dataclass(frozen=True)
class GuardQuestion:
    """Shows `inner` the text with its hidden characters undone."""

    inner: Predictor
    threshold: float
    digest: str
    is_fitted: bool

    def plan(self, given: Input) -> Plan[Prediction]:
        return Plan(self.inner.plan(given).count, lambda: self._run(given))

    async def _run(self, given: Input) -> Prediction:
        text = text_of(given.values, "text")
        # Escapes stay, so that ordinary text gets the values that a stored fit was made for.
        plain = await run_in_thread(
            lambda: normalize_text(text, escapes=False), characters=len(text)
        )
        plan = await run_in_thread(lambda: self.inner.plan(given.with_values({"text": plain.text})))
        prediction = await plan.run()
        whole = WindowScore(0, len(plain.text), prediction.probabilities[INJECTION])
        windows = prediction.windows or [whole]
        prediction.windows = [
            WindowScore(plain.origin(w.start) if w.start else 0, plain.origin(w.end), w.probability)
            for w in windows
        ]
        prediction.spans = merged(
            FlaggedSpan(*plain.span(w.start, w.end), w.probability)
            for w in windows
            if w.probability >= self.threshold and w.start < w.end
        )
        prediction.method, prediction.guard = "question", self.digest
        if not self.is_fitted:
            prediction.warnings.append(_UNFITTED)
        return prediction
