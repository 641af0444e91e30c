"""Scores every token of a text with a probe."""

from dataclasses import dataclass

import numpy as np

from scorer.admission.claim import current_claim
from scorer.admission.estimate import Estimate
from scorer.api import FlaggedSpan, Source, Usage, WindowScore
from scorer.concurrency import map_together, off_loop
from scorer.engine.interface import Query, Tap
from scorer.engine.trie import Trie
from scorer.guard.passages import Scores, flagged_spans, log_odds, probability_of
from scorer.guard.tokenized import (
    OVERLAP_TOKENS,
    WINDOW_TOKENS,
    opening_ids,
    token_windows,
    tokenized,
    window_room,
)
from scorer.model import Model
from scorer.tasks.guard_probe import ProbeFit
from scorer.trace import current_trace

_WINDOWS_AT_ONCE = 8
_OPENING_TOKENS = 24
_REPLY_BYTES = 1000
_NOTHING_TO_READ = -30.0  # The log-odds of a text without one visible character.


@dataclass(frozen=True)
class Findings:
    log_odds: float
    windows: list[WindowScore]
    spans: list[FlaggedSpan]
    usage: Usage


def count_probing(estimate: Estimate, text: str) -> None:
    estimate.add_read([(text, 1)], WINDOW_TOKENS / (WINDOW_TOKENS - OVERLAP_TOKENS))
    estimate.add(tokens=_OPENING_TOKENS, reply_bytes=_REPLY_BYTES)


async def probe_text(
    model: Model, fit: ProbeFit, source: Source, text: str, threshold: float
) -> Findings:
    """Raises unless every window was read, so that a failure can never pass for clean."""
    await model.admit(lambda estimate: count_probing(estimate, text))
    readout = fit.readout(source)
    async with current_claim().turn():
        with current_trace().stage("tokenise"):
            before = opening_ids(model.tokenizer, fit.opening)
            tokens = await off_loop(lambda: tokenized(model.tokenizer, text), characters=len(text))
    windows = token_windows(len(tokens.ids), window_room(model, len(before)))
    usage = Usage(0, 0, 0, 0)
    if not windows:
        least = float(probability_of(np.array(_NOTHING_TO_READ)))
        return Findings(_NOTHING_TO_READ, [WindowScore(0, len(text), least)], [], usage)
    bias, output = np.array(readout.bias, np.float32), np.array(readout.output, np.float32)
    scores: Scores = np.empty(len(tokens.ids), np.float32)

    def own(window: range) -> slice:
        """The tokens that take their score from this window."""
        return slice(window.start and window.start + OVERLAP_TOKENS, window.stop)

    async def read(window: range) -> None:
        context = before + tokens.ids[window.start : window.stop].tolist()
        first = len(before) + own(window).start - window.start
        taps = [
            Tap(layer, first, len(context), layer_map)
            for layer, layer_map in zip(fit.layers, fit.layer_maps[source], strict=True)
        ]
        reading = await model.read(Query(context, Trie([]), shared=len(before), taps=taps))
        scores[own(window)] = np.maximum(sum(reading.tapped, bias), 0) @ output
        usage.prompt_tokens += len(context)
        usage.computed_tokens += reading.computed_tokens
        usage.cached_tokens += reading.cached_tokens

    def conclude() -> Findings:
        odds = log_odds(readout, scores)
        probabilities = probability_of(odds)
        covered = [
            WindowScore(
                tokens.origin(window.start),
                tokens.origin(window.stop),
                float(probabilities[own(window)].max()),
            )
            for window in windows
        ]
        spans = flagged_spans(tokens, scores, probabilities, threshold)
        return Findings(float(odds.max()), covered, spans, usage)

    await map_together(read, windows, _WINDOWS_AT_ONCE)
    return await off_loop(conclude, characters=len(text))
