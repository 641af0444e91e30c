"""Properties of the trie and of the probability rules."""

import itertools
import math

from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from scorer.engine.trie import Trie
from scorer.scoring.probabilities import disjoint_logs, softmax

sequences = st.lists(
    st.lists(st.integers(0, 2), min_size=1, max_size=4).map(tuple),
    min_size=1,
    max_size=12,
    unique=True,
)


@given(sequences)
def test_the_trie_has_one_node_for_each_proper_prefix(candidates):
    trie = Trie(candidates)
    paths = [tuple(trie.tokens[n] for n in trie.lineage(node)) for node in range(len(trie))]
    assert paths == sorted({c[:length] for c in candidates for length in range(len(c))})
    for node, path in enumerate(paths):
        below = [other for other, longer in enumerate(paths) if longer[: len(path)] == path]
        assert below == list(range(node, trie.ends[node])) and trie.depths[node] == len(path)
    for candidate in candidates:
        for depth, node in enumerate(trie.walk(candidate)):
            assert paths[node] == candidate[:depth] and candidate[depth] in trie.children[node]


@given(sequences, st.lists(st.floats(0.01, 1), min_size=3, max_size=3))
def test_disjoint_mass_is_that_of_the_texts_whose_longest_match_it_is(candidates, weights):
    def mass(tokens):
        return math.prod(weights[token] / sum(weights) for token in tokens)

    expected = dict.fromkeys(candidates, 0.0)
    for text in itertools.product(range(3), repeat=4):
        if matches := [c for c in candidates if text[: len(c)] == c]:
            expected[max(matches, key=len)] += mass(text)
    disjoint = disjoint_logs({c: math.log(mass(c)) for c in candidates})
    assert {c: math.exp(value) for c, value in disjoint.items()} == approx(expected, abs=1e-12)


@given(st.lists(st.floats(-5000, 0), min_size=1), st.floats(1e-300, 1e3))
def test_probabilities_sum_to_one_and_keep_the_order(scores, temperature):
    probabilities = softmax(scores, temperature)
    assert sum(probabilities) == approx(1)
    by_score = [p for _, p in sorted(zip(scores, probabilities, strict=True))]
    assert by_score == sorted(by_score)


def test_very_unlikely_candidates_keep_their_odds():
    assert softmax([-2000, -2000 - math.log(3)]) == approx([0.75, 0.25])


def test_a_remainder_that_rounds_below_zero_is_zero():
    assert disjoint_logs({(1,): -1.0, (1, 2): -1.0 + 1e-7})[(1,)] == -math.inf
