"""Answers a long text in overlapping windows."""

import itertools

from scorer.admission.cost import Estimate
from scorer.errors import TooLong
from scorer.predict.predictor import Input, Plan, Predictor
from scorer.protocol.api import Usage, WindowScore
from scorer.runtime.concurrency import map_together, run_in_thread
from scorer.scoring.prediction import Prediction, total_usage
from scorer.tasks.placeholders import text_of
from scorer.tasks.task import Window

_WINDOWS_AT_ONCE = 8
_WINDOWS_COUNTED = 8  # Evenly spaced. They stand for the rest, of which there may be a million.
_SMALLEST_WINDOW = 64
_WINDOW_BYTES = 64  # In a reply.


class Windowed:
    """The prediction for the window in which `window.highest` is likeliest."""

    def __init__(self, inner: Predictor, window: Window) -> None:
        self._inner, self._window = inner, window

    def plan(self, given: Input) -> Plan[Prediction]:
        text = text_of(given.values, self._window.column)
        starts = window_starts(len(text), self._window)

        def count(estimate: Estimate) -> None:
            sample = starts[:: -(-len(starts) // _WINDOWS_COUNTED)]
            estimate.add(reply_bytes=len(starts) * _WINDOW_BYTES)
            with estimate.scaled(reads=len(starts) / len(sample), replies=1 / len(sample)):
                for start in sample:
                    self._plan_for(given, text[start : start + self._window.chars]).count(estimate)

        return Plan(count, lambda: self._run(given, text, starts))

    def _plan_for(self, given: Input, text: str) -> Plan[Prediction]:
        return self._inner.plan(given.with_values({self._window.column: text}))

    async def _run(self, given: Input, text: str, starts: range) -> Prediction:
        window = self._window
        # Only one prediction is kept whole: a text can have thousands of windows.
        best: tuple[tuple[float, float, int], Prediction] | None = None
        usage = Usage(0, 0, 0, 0)

        async def cover(start: int, end: int) -> list[WindowScore]:
            nonlocal best, usage
            try:
                plan = await run_in_thread(lambda: self._plan_for(given, text[start:end]))
                prediction = await plan.run()
            except TooLong:
                if end - start <= _SMALLEST_WINDOW:
                    raise
                # Some scripts take several tokens a character. Use two smaller windows.
                middle, margin = (start + end) // 2, min(window.overlap, (end - start) // 4) // 2
                return await cover(start, middle + margin) + await cover(middle - margin, end)
            shares = prediction.probabilities
            # The other labels' share still differs where the probability has rounded to 1.
            others = sum(p for label, p in shares.items() if label != window.highest)
            rank = (-shares[window.highest], others, start)
            if best is None or rank < best[0]:
                best = rank, prediction
            usage = total_usage([usage, prediction.usage])
            return [WindowScore(start, end, shares[window.highest])]

        covered = await map_together(
            lambda start: cover(start, min(start + window.chars, len(text))),
            starts,
            _WINDOWS_AT_ONCE,
        )
        assert best is not None
        best[1].windows, best[1].usage = list(itertools.chain(*covered)), usage
        return best[1]


def window_starts(length: int, window: Window) -> range:
    """Any stretch of up to `overlap` characters lies whole in some window."""
    return range(0, max(length - window.overlap, 1), window.chars - window.overlap)
