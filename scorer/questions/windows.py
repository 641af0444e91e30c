"""Scores a long text in overlapping windows."""

import itertools
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from scorer.api import Score, Usage, WindowScore
from scorer.concurrency import map_together
from scorer.errors import TooLong
from scorer.questions.lettered import total_usage
from scorer.tasks.task import Window

_WINDOWS_AT_ONCE = 8
_SMALLEST_WINDOW = 64


async def over_windows(
    text: str, window: Window, score_text: Callable[[str], Awaitable[Score]]
) -> Score:
    """The score of the window in which `window.highest` is likeliest."""
    # Only one score is kept whole: a text can have thousands of windows.
    best: tuple[tuple[float, float, int], Score] | None = None
    usages: list[Usage] = []

    async def cover(start: int, end: int) -> list[WindowScore]:
        nonlocal best
        try:
            score = await score_text(text[start:end])
        except TooLong:
            if end - start <= _SMALLEST_WINDOW:
                raise
            # Some scripts take several tokens a character. Use two smaller windows.
            middle, margin = (start + end) // 2, min(window.overlap, (end - start) // 4) // 2
            return await cover(start, middle + margin) + await cover(middle - margin, end)
        probability = score.probabilities[window.highest]
        # The other labels' share still differs where the probability has rounded to 1.
        others = sum(p for label, p in score.probabilities.items() if label != window.highest)
        if best is None or (-probability, others, start) < best[0]:
            best = (-probability, others, start), score
        usages[:] = [total_usage([*usages, score.usage])]
        return [WindowScore(start, end, probability)]

    covered = await map_together(
        lambda start: cover(start, min(start + window.chars, len(text))),
        window_starts(len(text), window),
        _WINDOWS_AT_ONCE,
    )
    assert best is not None
    return replace(best[1], windows=list(itertools.chain(*covered)), usage=usages[0])


def window_starts(length: int, window: Window) -> range:
    """Any stretch of up to `overlap` characters lies whole in some window."""
    return range(0, max(length - window.overlap, 1), window.chars - window.overlap)
