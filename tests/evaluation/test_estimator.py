"""`scorer.Classifier` on the real model."""

import asyncio
import csv
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_score

import scorer
from scorer.training.arrays import rows_in, targets_in
from scorer.training.queries import HiddenStateWork
from tests.support.jobs import EXAMPLES
from tests.support.reference import TOLERANCE

ROWS = list(csv.DictReader((EXAMPLES / "sheet.csv").read_text().splitlines()))
TEXTS = [row["text"] for row in ROWS]
TAGS = [list(filter(None, row["tags"].split("; "))) for row in ROWS]
NEW = ["Please refund this charge", "Where is my parcel?"]


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    return tmp_path_factory.mktemp("estimator") / "scores.db"


def test_cross_validation_asks_once_for_each_row(tree, monkeypatch, tmp_path):
    asked, ask = Counter(), HiddenStateWork.ask

    async def counting(self, send, inputs):
        asked.update(values["text"] for values in inputs)
        return await ask(self, send, inputs)

    monkeypatch.setattr(HiddenStateWork, "ask", counting)
    topics = [{"billing": 10, "delivery": 2, "product": 3}[row["topic"]] for row in ROWS]
    classifier = scorer.Classifier(url=tree.url)
    assert cross_val_score(classifier, TEXTS, topics, cv=3).mean() > 0.7
    classifier.fit(pd.DataFrame({"text": TEXTS}), pd.Series(topics))
    assert asked == Counter([*TEXTS, "10", "2", "3"])  # The labels' names are read too.

    assert classifier.predict(NEW).tolist() == [10, 2] and classifier.classes_.tolist() == [
        2,
        3,
        10,
    ]
    classifier.save(tmp_path / "task.toml")
    with scorer.Client(tree.url) as client:
        served = client.score(task=tmp_path / "task.toml", input={"text": NEW[0]}).probabilities
    local = pickle.loads(pickle.dumps(classifier)).predict_proba(NEW)[0]
    assert local == approx([served["2"], served["3"], served["10"]], abs=TOLERANCE)


@pytest.mark.sweep
def test_tags_come_back_in_the_form_that_they_were_given(tree, scores, tmp_path):
    classifier = scorer.Classifier(tree.url, scores=scores)

    async def in_a_notebook():
        return classifier.fit(TEXTS, TAGS).predict(NEW)

    assert asyncio.run(in_a_notebook()) == [["refund"], []]
    flags = pd.DataFrame({tag: [tag in row for row in TAGS] for tag in classifier.classes_})
    other = clone(classifier).fit(TEXTS, flags)
    assert other.predict(NEW).tolist() == [[0, 1, 0], [0, 0, 0]]
    assert other.score(TEXTS, flags) == classifier.score(TEXTS, TAGS) > 0.8
    folds = KFold(3, shuffle=True, random_state=0)
    assert cross_val_score(other, TEXTS, flags, cv=folds, scoring="f1_micro").mean() > 0.55

    other.save(tmp_path / "task.toml")
    with scorer.Client(tree.url) as client:
        served = client.score(task=tmp_path / "task.toml", input={"text": NEW[0]}).outputs["tags"]
    assert list(served.probabilities.values()) == approx(other.predict_proba(NEW)[0], abs=TOLERANCE)


def test_it_fits_logprobs_where_there_are_no_hidden_states(tiny_portable, tmp_path):
    classifier = scorer.Classifier(tiny_portable.url, prompt="{text} is")
    classifier.fit(TEXTS[:20], [row["urgency"] for row in ROWS[:20]]).save(tmp_path / "task.toml")
    with scorer.Client(tiny_portable.url) as client:
        served = client.score(task=tmp_path / "task.toml", input={"text": NEW[0]}).probabilities
    assert list(served.values()) == approx(classifier.predict_proba(NEW)[0], abs=TOLERANCE)


def test_columns_are_found_by_name():
    frame = pd.DataFrame({"b": ["x", None], "a": [1, 2], "spare": [0, 0]})
    assert [row.values for row in rows_in(frame, ["a", "b"])[0]] == [
        {"a": "1", "b": "x"},
        {"a": "2", "b": ""},
    ]
    with pytest.raises(ValueError, match="must have the columns"):
        rows_in(frame[["b", "spare"]], ["a", "b"])


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (["a", None], "no label at place 1"),
        (pd.Series(["a", pd.NA]), "no label at place 1"),
        (np.array([0.5, 0.7]), "continuous"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), "each must be a tag"),
    ],
)
def test_bad_targets_are_named(y, cause):
    with pytest.raises(ValueError, match=cause):
        targets_in(y)


def test_the_key_is_not_shown():
    classifier = scorer.Classifier("http://kim:hunter22@localhost:1", api_key="secret-key")
    shown = repr(classifier) + str(classifier._repr_mimebundle_())
    assert "secret-key" not in shown and "hunter22" not in shown
