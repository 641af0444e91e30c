"""Scores a long text in overlapping windows."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from scorer.api import Score, WindowScore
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

    async def cover(span: tuple[int, int]) -> list[tuple[WindowScore, Score]]:
        start, end = span
        try:
            score = await score_text(text[start:end])
        except TooLong:
            if end - start <= _SMALLEST_WINDOW:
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
