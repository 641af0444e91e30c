"""What db7f91a kept from its wrong tokens is asked for again, and with the join that it used."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from scorer.tasks.files import load_task
from tests.released.stored_files import STORED, scorer
from tests.released.test_stored_jobs import rows_of
from tests.support.reference import TOLERANCE, naive_join

PROMPT = "Stock note: {note}\nIs anything left? Yes or no."


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "db7f91a", tmp_path / "stored"))


@pytest.mark.parametrize("name", ["stock-out.jsonl", "stock-out.csv"])
def test_a_started_job_ends_with_the_right_answer_in_every_row(tree, reference, name):
    before, old = Path(name).read_bytes(), rows_of(Path(name))
    done = scorer("batch", "stock.csv", "--task=stock.toml", "-o", name, "--url", tree.url)
    assert done.exit_code == 0, done.output
    now = rows_of(Path(name))
    for given, row in zip(rows_of(Path("stock.csv")), now, strict=True):
        context, tokens = naive_join(reference.tokenizer, PROMPT.format(**given), [row["choice"]])
        entries = {entry["candidate"]: entry for entry in row.get("candidates", ())}
        logprob = entries.get(row["choice"], row)["logprob"]
        expected = sum(reference.token_logprobs(context, tokens[0]))
        assert logprob == pytest.approx(expected, abs=TOLERANCE)
    assert [row == now[index] for index, row in enumerate(old)] == [True, False, True, False]
    assert Path(f"{name}.before-upgrade").read_bytes() == before


def test_a_fit_keeps_the_join_that_a_new_task_would_not_choose(tree):
    joins = [
        tree.score(task=load_task(name).as_data(), input={"note": "Some rope"})["separator"]
        for name in ("fitted-stock.toml", "stock.toml")
    ]
    assert joins == ["", " "]


def test_kept_scores_open_whole_and_give_the_fit_that_none_would(tree):
    def answers():
        with closing(sqlite3.connect("stock.scores")) as store:
            return set(store.execute("SELECT * FROM answers"))

    def fit(*flags):
        job = ["calibrate", "labelled.csv", "--task=stock.toml", "--method=bias", "--overwrite"]
        done = scorer(*job, "-o", "new.toml", "--url", tree.url, *flags)
        assert done.exit_code == 0, done.output
        return load_task("new.toml").fit

    old, with_kept, without = answers(), fit("--scores=stock.scores"), fit()
    assert old < answers()
    assert with_kept.fallback_separator == without.fallback_separator == " "
    assert with_kept.bias == pytest.approx(without.bias, abs=0.01)


@pytest.mark.parametrize("name", ["guard-out.jsonl", "guard-out.csv"])
def test_a_guard_job_ends_with_one_guards_verdicts(tree, name):
    done = scorer("batch", "texts.jsonl", "--task=guard", "-o", name, "--url", tree.url)
    assert done.exit_code == 0, done.output
    for given, row in zip(rows_of(Path("texts.jsonl")), rows_of(Path(name)), strict=True):
        share = row["p(injection)"] if "p(injection)" in row else row["probabilities"]["injection"]
        verdict = tree.post("/v1/guard", text=given["text"])
        assert share == pytest.approx(verdict["probability"], abs=1e-3)
        assert (row["choice"] == "injection") == verdict["flagged"]
