"""What `scorer eval` says of labels, ratings and abstention, against SciPy and scikit-learn."""

import csv

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as sk

from scorer.evaluation.metrics import coverage_curve
from scorer.evaluation.uncertainty import share_interval
from tests.support.browser import chromium
from tests.support.jobs import cells_of, run
from tests.support.scripted_task import json_of, script, write_rows, write_task

STARS = ["1", "2", "3", "4", "5"]


def job(folder, service, labels, gold, logs, **fields):
    rows = [
        {"id": f"t{n}", "gold": value}
        | {"a": script(labels, logs[n], **{name: each[n] for name, each in fields.items()})}
        for n, value in enumerate(gold)
    ]
    return [write_rows(folder, rows), "--task", write_task(folder, labels), "--url", service.url]


def test_labels_and_abstention(scripted, tmp_path, no_resampling):
    random, labels = np.random.default_rng(0), ["a", "b", "c", "unchosen", "absent"]
    gold = random.integers(4, size=80)
    logs = random.normal(size=(80, 5)) + np.eye(5)[gold] - [0, 0, 0, 20, 0]
    chosen, abstained = logs.argmax(1), (random.random(80) < 0.4)
    args = job(tmp_path, scripted, labels, gold.tolist(), logs, abstained=abstained.tolist())
    found = json_of("eval", *args)
    *expected, _, rows = sk.precision_recall_fscore_support(gold, chosen, zero_division=np.nan)
    for name, values in zip(("precision", "recall", "rows"), (*expected, rows), strict=True):
        given = np.array([found["per_label"][label][name] for label in labels], float)
        assert given == pytest.approx(values, nan_ok=True)
    assert found["majority_baseline"] == rows.max() / 80
    assert found["coverage"] == (~abstained).mean()
    right = (gold == chosen)[~abstained]
    assert found["accuracy_when_answered"] == right.mean()
    assert found["intervals"]["accuracy_when_answered"] == pytest.approx(
        stats.binomtest(right.sum(), len(right)).proportion_ci(method="wilson")
    )
    assert 'never chosen: "unchosen".' in run("eval", *args).stdout


def test_scores_without_logprobs_give_no_figures_about_them(scripted, tmp_path, no_resampling):
    args = job(
        tmp_path,
        scripted,
        ["a", "b"],
        "ab",
        [[0, -1]] * 2,
        candidates=[[], []],
        abstained=[True] * 2,
    )
    found = json_of("eval", *args, "--report", tmp_path / "report.html")
    assert (found["accuracy"], found["acc"], found["acc_norm"]) == (0.5, None, None)
    assert (found["coverage"], found["accuracy_when_answered"]) == (0, None)


def test_ratings_may_lie_between_the_labels(scripted, tmp_path, no_resampling):
    gold = [1, 2.0, "3.5", "4,5", 5, 2, 1.25, " 4.0E+00 ", 7, "n/a"]
    meant = [1, 2, 3.5, 4.5, 5, 2, 1.25, 4]
    logs = np.random.default_rng(2).normal(size=(10, 5))
    args = job(tmp_path, scripted, STARS, gold, logs)
    found = json_of("eval", *args, "--report", tmp_path / "report.html", exit_code=1)
    expected = special.softmax(logs[:8], axis=1) @ [1, 2, 3, 4, 5]
    assert found["mae"] == pytest.approx(sk.mean_absolute_error(meant, expected))
    assert found["spearman"] == pytest.approx(stats.spearmanr(meant, expected).statistic)
    assert (found["errors"], found["between_labels"]) == (2, 3)
    assert found["accuracy"] == (logs[:8].argmax(1) + 1 == meant).sum() / 5
    assert "furthest from gold" in (tmp_path / "report.html").read_text("utf-8")
    compared = json_of("compare", *args, "--task", args[2], exit_code=1)["second"]
    assert compared == compared | {key: found[key] for key in ("mae", "spearman", "accuracy")}


def test_no_rating_needs_to_be_a_label(scripted, tmp_path, no_resampling):
    args = job(tmp_path, scripted, STARS, [1.5, 3.5], [[0] * 5] * 2)
    found = json_of("eval", *args, "--report", tmp_path / "report.html")
    assert (found["mae"], found["spearman"], found["accuracy"]) == (pytest.approx(1), None, None)
    assert "cannot be compared" in run("compare", *args, "--task", args[2]).stdout


def test_three_right_rows_give_no_interval_without_width(scripted, tmp_path):
    args = job(tmp_path, scripted, ["0", "1"], "011", [[0, -1], [-1, 0], [-1, 0]])
    intervals = json_of("eval", *args)["intervals"]
    assert {"accuracy", "auc", "macro_f1", "recall_at_1pct_fpr"} < intervals.keys()
    assert all(high - low > 0.1 for low, high in intervals.values())
    for right in range(4):
        wilson = stats.binomtest(right, 3).proportion_ci(method="wilson")
        assert share_interval(right / 3, 3) == pytest.approx(wilson)


def test_rows_of_equal_confidence_are_answered_together():
    confidence, right = np.array([0.9, 0.6, 0.9, 0.7, 0.6]), np.array([1.0, 0, 0, 1, 1])
    cuts, coverage, accuracy = coverage_curve(confidence, right)
    precision, _, thresholds = sk.precision_recall_curve(right, confidence)
    assert list(cuts) == list(thresholds[::-1]) and list(coverage) == [0.4, 0.6, 1]
    assert accuracy == pytest.approx(precision[-2::-1])


@pytest.mark.parametrize("writer", ["batch", "eval"])
@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_finished_output_needs_no_service(writer, name, scripted, tmp_path, no_resampling):
    labels, out = ["=a", "b"], tmp_path / name
    args = job(tmp_path, scripted, labels, [0, 1, 1, 0], [[0, -1], [0, -2], [-3, 0], [-1, 0]])
    live = json_of("eval", *args)
    run(writer, *args, "--output", out)
    scripted.model = "another"
    assert "by another model" in run("eval", *args, "--output", out).stderr
    scripted.__exit__()
    if (writer, name) == ("batch", "out.csv"):  # It has only the choice's logprob.
        live |= {"acc": None, "acc_norm": None}
        del live["intervals"]["acc"], live["intervals"]["acc_norm"]
    assert json_of("eval", *args, "--output", out) == live
    assert json_of("eval", *args[:3], "--model=stand-in", "--output", out) == live
    out.write_bytes(out.read_bytes()[:-9])
    assert "No scorer answers" in run("eval", *args, "--output", out).stderr


def test_a_csv_of_ratings_keeps_the_header_that_it_began_with(scripted, tmp_path):
    out = tmp_path / "out.csv"
    args = ["batch", *job(tmp_path, scripted, STARS, [1, 2], [[0] * 5] * 2), "--output", out]
    run(*args)
    first, _ = cells_of(out)
    assert float(first.pop("expected_value")) == pytest.approx(3)
    with out.open("w", encoding="utf-8-sig", newline="") as file:  # As the first release had it.
        csv.writer(file).writerows([first, first.values()])
    assert run(*args).exit_code == 0
    assert [list(row) for row in cells_of(out)] == [list(first)] * 2


def test_a_csv_keeps_what_was_abstained_from(scripted, tmp_path, no_resampling):
    args = job(tmp_path, scripted, ["a", "b"], "ab", [[0, -1]] * 2, abstained=[False, True])
    args[2].write_text(args[2].read_text() + "[abstain]\nbelow = 0.8\n")
    run("batch", *args, "--output", out := tmp_path / "out.csv")
    assert [row["abstained"] for row in cells_of(out)] == ["false", "true"]
    found = json_of("eval", *args, "--output", out)
    assert (found["coverage"], found["accuracy_when_answered"], len(scripted.scored)) == (0.5, 1, 2)


@pytest.mark.sweep
@pytest.mark.parametrize("count", [12, 77])
def test_many_labels_can_be_read_on_a_phone(count, scripted, tmp_path, no_resampling):
    labels = [f"a_rather_long_name_of_an_intent_{n}" for n in range(count)]
    gold, logs = list(range(count)) * 2, np.random.default_rng(0).normal(size=(2 * count, count))
    warning, report = {"code": "low_mass", "message": "Check <b>it</b>."}, tmp_path / "report.html"
    args = job(tmp_path, scripted, labels, gold, logs, warnings=[[warning]] * len(gold))
    shown = run("eval", *args, "--report", report).stdout
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto(report.as_uri())
        overflow = "all => all.filter(e => e.scrollWidth > e.clientWidth).length"
        assert page.locator("html, .scroll").evaluate_all(overflow) == 0
        assert page.locator(".labels tr").count() == count + 1
        text, worst = page.inner_text("body"), page.inner_text(".mistakes tr:nth-child(2)").split()
    assert warning["message"] in text and warning["message"] in shown and 'prompt = "{a}"' in text
    margins = logs.max(1) - logs[range(len(gold)), gold]
    assert f"t{margins.argmax()}" in worst and worst[-1] == f"{margins.max():.2f}"
    if count == 77:
        pairs = {(g, c) for g, c in zip(gold, logs.argmax(1), strict=True) if g != c}
        assert f"{len(pairs) - 25} more pairs left out" in text
        assert f"{len(pairs) - 15} more pairs left out" in shown and "62 more labels" in shown
