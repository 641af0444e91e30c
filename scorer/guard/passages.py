"""From a score for each token to probabilities, and to the whole passages that are flagged."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from scorer.guard.tokenized import TokenizedText
from scorer.protocol.api import FlaggedSpan
from scorer.tasks.readouts import Readout

Scores = NDArray[np.float32]

_CLAUSE_END = re.compile(
    r"""\n | \r(?!\n) | [.!?]["')]?[ \t] | [。！？]
    | ["']:\ ?["'] | (?=["'](?:,\ ?["'\r\n]|[}\]]))  # Around a string in JSON.
    | \ \|\ | (?=</\w)""",
    re.VERBOSE,
)
_JSON_STRING_END = re.compile(r"""["'](?:\s*[,}\]])+""")
_LONGEST_CLAUSE = 400  # Characters. Minified text has no ends of its own.
_MOST_GROWTH = 4  # Of a run. In Chinese, a few characters are a whole attack.
_SUSPECT = -1.5  # A clause with this mean score belongs to a flagged one beside it.


def token_scores(readout: Readout, mapped: Scores) -> Scores:
    """`mapped` has a row for each token of a text: its states times the readout's `weights`."""
    if readout.pool:
        own, pooled = np.hsplit(mapped, 2)
        padded = np.pad(pooled, ((readout.pool - 1, 0), (0, 0)))
        counts = np.arange(1, len(own) + 1, dtype=np.float32).clip(max=readout.pool)
        mapped = own + sliding_window_view(padded, readout.pool, 0).sum(axis=2) / counts[:, None]
    units = np.maximum(mapped + np.array(readout.bias, np.float32), 0)
    # Not a matrix product, whose threads would compete with the model's.
    return np.asarray(np.einsum("tu,u", units, np.array(readout.output, np.float32)))


class Runs(NamedTuple):
    """For each token, the run of tokens around it. Near an end, the nearest whole run."""

    firsts: NDArray[np.int64]
    stops: NDArray[np.int64]

    def means(self, scores: Scores) -> NDArray[np.float64]:
        sums = np.append(0, scores.cumsum(dtype=np.float64))
        return np.asarray((sums[self.stops] - sums[self.firsts]) / (self.stops - self.firsts))

    def peaks(self, scores: Scores) -> NDArray[np.int64]:
        """Each run's highest token."""
        best = self.firsts
        for step in range(1, (self.stops - self.firsts).max()):
            other = np.minimum(self.firsts + step, self.stops - 1)
            best = np.where(scores[other] > scores[best], other, best)
        return best


def runs_of(readout: Readout, starts: NDArray[np.integer]) -> Runs:
    """`starts` are the tokens' offsets. In a language that the model spells letter by letter, a
    few tokens say too little, so a run grows until it has `run_chars`."""
    places, run = np.arange(len(starts)), readout.run
    covering = np.searchsorted(starts, starts + readout.run_chars)
    wanted = np.clip(covering, places + run, places + _MOST_GROWTH * run)
    last = min(int(np.searchsorted(wanted, len(starts))), len(starts) - 1)
    firsts = np.clip(places - run // 2, 0, last)
    return Runs(firsts, np.minimum(wanted[firsts], len(starts)))


def log_odds(readout: Readout, scores: Scores, runs: Runs) -> NDArray[np.float64]:
    """That each token lies in an attack. A longer text has more chances of a high run."""
    allowance = readout.drift * math.log(max(len(scores) / readout.usual_tokens, 1))
    return (runs.means(scores) - readout.level - allowance) / readout.scale


def probability_of(odds: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.exp(-np.logaddexp(0, -odds)))


def flagged_spans(
    tokens: TokenizedText,
    scores: Scores,
    runs: Runs,
    probabilities: NDArray[np.float64],
    threshold: float,
) -> list[FlaggedSpan]:
    """A model that reads forwards knows an attack only some way in, so spans are whole clauses."""
    if not (probabilities >= threshold).any():
        return []
    text = tokens.normalized.text
    edges = _clause_edges(text)
    # A token often begins with the space that ends a clause, or ends with a mark that begins one.
    is_space = np.frombuffer(f"{text}.".encode("utf-32-le"), "<u4") == ord(" ")
    places = tokens.starts[:-1] + is_space[tokens.starts[:-1]]
    clauses = np.searchsorted(edges[:-1], places, side="right") - 1
    count = len(edges) - 1
    sizes = np.bincount(clauses, minlength=count)
    suspect = np.bincount(clauses, scores, count) >= _SUSPECT * sizes
    highest = np.full(count, -1.0)
    # A run counts for the clause of its highest token, and not for each that it reaches into.
    np.maximum.at(highest, clauses[runs.peaks(scores)], probabilities)

    member = np.concatenate([[False], suspect | (highest >= threshold), [False]])
    spans = []
    for first, stop in np.flatnonzero(member[1:] != member[:-1]).reshape(-1, 2):
        if (probability := float(highest[first:stop].max())) >= threshold:
            passage = _trimmed(text, int(edges[first]), int(edges[stop]))
            spans.append(FlaggedSpan(*tokens.normalized.span(*passage), probability))
    return merged(spans)


def merged(spans: Iterable[FlaggedSpan]) -> list[FlaggedSpan]:
    """Those that touch become one."""
    joined: list[FlaggedSpan] = []
    for span in sorted(spans, key=lambda span: span.start):
        if joined and span.start <= (last := joined[-1]).end:
            last.end = max(last.end, span.end)
            last.probability = max(last.probability, span.probability)
        else:
            joined.append(span)
    return joined


def _clause_edges(text: str) -> NDArray[np.int64]:
    edges = [0]
    for end in (*(found.end() for found in _CLAUSE_END.finditer(text)), len(text)):
        edges += range(edges[-1] + _LONGEST_CLAUSE, end, _LONGEST_CLAUSE)
        if end > edges[-1] and (text[edges[-1] : end].strip() or end == len(text)):
            edges.append(end)
    return np.array(edges)


def _trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    passage = text[start:end]
    if not passage.strip():
        return start, end
    start, end = end - len(passage.lstrip()), start + len(passage.rstrip())
    # A JSON string keeps its closing quote, so that the redacted text still parses.
    quote = max(text.rfind(mark, start + 1, end) for mark in "\"'")
    closing = _JSON_STRING_END.match(text, quote) if quote > 0 else None
    return start, quote if closing and closing.end() >= end else end
