"""`top_candidates` gives what scoring every candidate would, from fewer tokens."""

import asyncio
import json
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.engine.interface import Query, QueryResult
from scorer.engine.trie import Trie
from scorer.scoring.best_first import BestFirst
from scorer.scoring.rounds import Rounds
from tests.support.jobs import cells_of, run
from tests.support.reference import TOLERANCE
from tests.support.texts import intent_labels, words

PROMPT = "The capital of France is"
PLACES = [" Paris", " Paris, of course", " the city of Paris", " a large city"]
MANY = [*(words(8, f"sentence {n}") for n in range(60)), *PLACES]


def next_logprob(history, token):
    """A made-up model of four tokens."""
    draw = random.Random(str(history))
    weights = [draw.random() ** 4 for _ in range(4)]
    return math.log(weights[token] / sum(weights))


def probability(ids):
    return math.exp(sum(next_logprob(ids[:n], token) for n, token in enumerate(ids)))


def search(sequences, labels, count, read):
    rounds = Rounds(Query([0], Trie(sequences)), read)
    best_first = BestFirst(rounds, labels, count)
    asyncio.run(rounds.search(best_first.contenders))
    return best_first.best()


@given(st.integers(0, 10**6), st.integers(1, 200), st.integers(1, 8), st.integers(1, 3))
def test_the_search_finds_what_reading_everything_does(seed, size, count, spellings):
    """Among these, many sequences begin others, and labels have several."""
    draw, rounds = random.Random(seed), []
    sequences = list({tuple(draw.choices(range(4), k=draw.randint(1, 7))) for _ in range(size)})
    labels = {str(n): sequences[n : n + spellings] for n in range(0, len(sequences), spellings)}

    async def read(query):
        reading = QueryResult()
        for node in query.unsettled():
            history = tuple(query.trie.tokens[n] for n in query.trie.lineage(node))
            rounds.append(history)
            reading.logprobs[node] = {t: next_logprob(history, t) for t in query.wanted(node)}
            reading.best[node] = (0, 0.0)
        return reading

    best = search(sequences, labels, count, read)

    own = {ids: probability(ids) for ids in sequences}
    for ids in sequences:
        if starts := [ids[:n] for n in range(len(ids)) if ids[:n] in own]:
            own[starts[-1]] -= probability(ids)
    masses = {label: sum(own[ids] for ids in group) for label, group in labels.items()}
    found = [math.exp(score) for score in best.scores.values()]
    assert found == pytest.approx(sorted(masses.values())[::-1][:count], abs=1e-12)
    assert found == pytest.approx([masses[label] for label in best.scores], abs=1e-12)
    assert sum(masses.values()) - sum(found) - 1e-12 <= best.omitted_mass <= 1 - sum(found) + 1e-12
    assert len(rounds) == len(set(rounds))


def test_the_best_match_the_reference_and_the_rest_are_mostly_unread(smol, reference):
    reply = smol.score(prompt=PROMPT, candidates=MANY, top_candidates=4, top_logprobs=2)
    assert set(reply["probabilities"]) == set(PLACES)
    ranked = [entry["candidate"] for entry in reply["candidates"]]
    assert ranked == sorted(PLACES, key=reply["probabilities"].get, reverse=True)
    reference.check(reply, PROMPT, ranked)
    alone = smol.score(prompt=PROMPT, candidates=PLACES, top_logprobs=2)
    assert reply["probabilities"] == pytest.approx(alone["probabilities"], abs=TOLERANCE)
    assert reply["candidate_mass"] == pytest.approx(alone["candidate_mass"], abs=TOLERANCE)
    assert [t["id"] for t in reply["top_logprobs"]] == [t["id"] for t in alone["top_logprobs"]]
    assert 0 < reply["omitted_mass"] < 0.01 and reply["warnings"] == []
    assert "omitted_mass" not in alone


@pytest.mark.parametrize("name", ["tree", "qwen3", "sliding", "hybrid"])
def test_it_agrees_with_scoring_them_all(engines, name):
    server, labels = engines(name), [f" {label}" for label in intent_labels(300)]
    body = {"prompt": words(70, "top candidates"), "candidates": labels, "eos": True}
    whole, best = server.score(**body), server.score(**body, top_candidates=3)
    logprobs = {entry["candidate"]: entry["logprob"] for entry in whole["candidates"]}
    rounding = 0.1 if name == "hybrid" else TOLERANCE  # It runs only in bfloat16.
    found = [entry["logprob"] for entry in best["candidates"]]
    assert found == pytest.approx(sorted(logprobs.values())[::-1][:3], abs=rounding)
    assert found == pytest.approx([logprobs[each] for each in best["probabilities"]], abs=rounding)
    assert best["omitted_mass"] >= whole["candidate_mass"] - best["candidate_mass"] * 1.11
    assert best["usage"]["computed_tokens"] < whole["usage"]["computed_tokens"] - 70


def test_asking_for_more_than_there_are_gives_them_all(tree):
    reply = tree.score(prompt="2 + 2 =", candidates=["3", "4", "5"], top_candidates=9)
    assert len(reply["candidates"]) == 3 and reply["omitted_mass"] == 0
    assert "expected_value" not in reply


def test_long_candidates_take_few_rounds_and_linear_work():
    sequences, rounds = [(n,) * 500 for n in range(40)], []

    async def read(query):
        rounds.append(len(query.trie))
        logprobs = {node: dict.fromkeys(query.wanted(node), -1.0) for node in query.unsettled()}
        return QueryResult(logprobs, dict.fromkeys(logprobs, (0, 0.0)))

    labels = {str(ids[0]): [ids] for ids in sequences}
    search(sequences, labels, 1, read)
    assert len(rounds) < 100 and sum(rounds) < 25 * 40 * 500


QUESTION = {"question": {"state": "{x}", "instructions": "Which?"}, "candidates": ["a", "b"]}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt": "a", "candidates": ["b"], "normalize": "tokens"}, "cannot rank by `normalize`"),
        ({"prompt": "a", "candidates": ["b"], "top_candidates": 0}, ">= 1"),
        ({"task": "guard", "input": {"text": "a"}}, "top_candidates"),
        ({"task": QUESTION, "input": {"x": "a"}}, "top_candidates"),
        ({"task": QUESTION | {"top_candidates": 1}, "top_candidates": None}, "its `question`"),
    ],
)
def test_what_breaks_the_bound_is_refused(tree, fields, cause):
    assert cause in tree.refusal(**{"top_candidates": 1, **fields})["message"]


def test_jobs_take_it_from_a_task(tree, tmp_path):
    task, rows = tmp_path / "task.toml", tmp_path / "rows.csv"
    task.write_text(
        'prompt = "The capital of {land} is"\ntop_candidates = 2\nlabel = "city"\n'
        'candidates = ["Paris", "Rome", "Berlin", "Madrid", "Bananas"]\n'
    )
    rows.write_text("land,city\nFrance,Paris\nItaly,Rome\nSpain,Bananas\n")
    given = [rows, "--task", task, "--url", tree.url]
    run("batch", *given, "--output", tmp_path / "out.csv")
    first = cells_of(tmp_path / "out.csv")[0]
    assert (first["choice"], first["p(Bananas)"]) == ("Paris", "")
    assert 0 < float(first["omitted_mass"]) < 1
    summary = json.loads(run("eval", *given, "--json", "--report", tmp_path / "r.html").stdout)
    assert (summary["accuracy"], summary["nll"]) == (pytest.approx(2 / 3), None)
    assert "left out" in (tmp_path / "r.html").read_text()
    kept = json.loads(run("eval", *given, "--json", "--output", tmp_path / "out.csv").stdout)
    assert kept["accuracy"] == summary["accuracy"]
    refused = run("calibrate", *given, "--output", tmp_path / "fitted.toml")
    assert "Take `top_candidates` out" in refused.stderr
