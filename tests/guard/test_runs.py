"""The runs of tokens whose mean scores the guard judges."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from scorer.guard.passages import runs_of
from scorer.tasks.readouts import Readout


def runs(token_chars, tokens, run_chars=20):
    readout = Readout(b"", [0], [0], 4, 0, 1, 1, 0, run_chars=run_chars)
    return runs_of(readout, np.arange(tokens) * token_chars)


@pytest.mark.parametrize(
    ("token_chars", "tokens", "length"),
    [(9, 50, 4), (2, 50, 10), (1, 50, 16), (1, 7, 7), (9, 1, 1)],
)
def test_a_run_grows_where_tokens_are_short(token_chars, tokens, length):
    found = runs(token_chars, tokens)
    assert set(found.stops - found.firsts) == {length}
    assert (found.firsts[0], found.stops[-1]) == (0, tokens)


def test_a_probe_without_run_chars_has_runs_of_one_length():
    scores = np.random.default_rng(0).normal(size=30).astype(np.float32)
    found, windows = runs(1, 30, run_chars=0), sliding_window_view(scores, 4)
    assert found.means(scores)[2:-1] == pytest.approx(windows.mean(axis=1), abs=1e-6)
    assert (found.peaks(scores)[2:-1] == np.arange(27) + windows.argmax(axis=1)).all()
