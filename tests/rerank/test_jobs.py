"""`batch` and `eval` with a task that ranks."""

import csv
import json

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, ndcg_score

from scorer.evaluation.ranking import rank_figures
from tests.rerank.test_rerank import scores
from tests.support.jobs import run
from tests.support.texts import words

GRADES = {"Who?": [0, 2, 1, 0], "When?": [1, 0, 0], "Why?": [0, 0]}
ROWS = [
    {"query": query, "documents": [words(6 + i, len(query)) for i in range(len(g))], "labels": g}
    for query, g in GRADES.items()
]


def as_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def test_the_figures_are_scikit_learns():
    random = np.random.default_rng(0)
    found, grades = random.random(30), random.integers(3, size=30).astype(float)
    first = 1 + np.flatnonzero(grades[np.argsort(-found)])[0]
    gains = [ndcg_score([grades], [found], k=k) for k in (None, 10)]
    expected = [average_precision_score(grades > 0, found), 1 / first, *gains]
    assert rank_figures(found, grades) == pytest.approx(expected)
    assert rank_figures(np.ones(2), np.array([1.0, 0]))[:2] == [0.5, 0.5]


def test_lists_and_pairs_are_evaluated_alike(qwen3, tmp_path):
    each = [scores(qwen3, row["documents"], row["query"]) for row in ROWS[:2]]
    expected = np.mean(
        [average_precision_score(np.sign(r["labels"]), s) for r, s in zip(ROWS, each, strict=False)]
    )
    pairs = [
        {"Query": row["query"], "Document": text, "Label": "yes" if grade else "No"}
        for row in ROWS
        for text, grade in zip(row["documents"], row["labels"], strict=True)
    ]
    (lines := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    files = lines, as_csv(tmp_path / "b.csv", ROWS), as_csv(tmp_path / "c.csv", pairs[::-1])
    for file in files:
        options = ["--task=rerank", "--url", qwen3.url, "-o", f"{file}.csv"]
        for _ in range(2):  # The second time, from the scores that were kept.
            done = run("eval", file, *options, "--json", "--report", tmp_path / "report.html")
            summary = json.loads(done.stdout)
            assert summary["map"] == pytest.approx(expected)
            assert (summary["queries"], summary["queries_left_out"]) == (2, 1)
    assert "Mean average precision" in (tmp_path / "report.html").read_text()


def test_a_bad_row_fails_alone(qwen3, tmp_path):
    faults = {"documents": []}, {"labels": [1]}, {"labels": ["n/a", 1, 0, 0]}
    rows = [ROWS[0], *(ROWS[0] | fault for fault in faults)]
    file, options = as_csv(tmp_path / "in.csv", rows), ["--task=rerank", "--url", qwen3.url]
    assert run("batch", file, "-o", tmp_path / "out.csv", *options).exit_code == 1
    good, empty, *_ = csv.DictReader((tmp_path / "out.csv").open(encoding="utf-8-sig"))
    assert json.loads(good["ranking"])[0] == int(good["choice"])
    assert empty["error"] == "`documents` is empty."
    assert json.loads(run("eval", file, "--json", *options).stdout)["errors"] == 3
    assert "only in `batch` and `eval`" in run("compare", file, *options, "--task=rerank").stderr


def test_a_pair_without_its_document_is_an_error_and_not_a_score(qwen3, tmp_path):
    file = as_csv(tmp_path / "in.csv", [{"query": "Who?", "document": d} for d in ("She.", " ")])
    done = run("batch", file, "-o", tmp_path / "out.csv", "--task=rerank", "--url", qwen3.url)
    rows = csv.DictReader((tmp_path / "out.csv").open(encoding="utf-8-sig"))
    assert (done.exit_code, [row["error"] for row in rows]) == (1, ["", "`document` is empty."])
