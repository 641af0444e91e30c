"""`scorer eval`: its numbers against independent ones, and its report."""

import json
import math

import msgspec
import numpy as np
import pytest
from sklearn import metrics as sk

from scorer.evaluation import metrics
from scorer.protocol.api import Score
from scorer.tasks.task import Task
from tests.support.browser import chromium
from tests.support.jobs import EXAMPLES, SENTIMENT, lines_of, run
from tests.support.stand_in import StandIn, reply

REVIEWS = EXAMPLES / "reviews.csv"


def evaluate(server, rows, task, *flags, exit_code=0):
    result = run("eval", rows, "--task", task, "--url", server.url, "--json", *flags)
    assert result.exit_code == exit_code, result.stderr
    return json.loads(result.stdout)


def test_two_labels_agree_with_scikit_learn(tree, tmp_path):
    found = evaluate(tree, REVIEWS, SENTIMENT, "--output", tmp_path / "out.jsonl")
    gold = [line.endswith("positive") for line in REVIEWS.read_text("utf-8").splitlines()[1:]]
    p = np.array([line["probabilities"]["positive"] for line in lines_of(tmp_path / "out.jsonl")])
    expected = {
        "accuracy": sk.accuracy_score(gold, p > 0.5),
        "macro_f1": sk.f1_score(gold, p > 0.5, average="macro"),
        "nll": sk.log_loss(gold, p),
        "brier": sk.brier_score_loss(gold, p),
        "auc": sk.roc_auc_score(gold, p),
        "recall_at_5pct_fpr": sk.recall_score(gold, p >= found["threshold_at_5pct_fpr"]),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-9)
    assert found["confusion"] == sk.confusion_matrix(gold, p > 0.5).tolist()
    low, high = found["intervals"]["accuracy"]
    assert low < found["accuracy"] < high
    assert (found["rows"], found["errors"], found["perplexity"]) == (12, 0, None)


def test_acc_and_acc_norm_are_the_harnesss(tree):
    found = evaluate(tree, EXAMPLES / "quiz.jsonl", EXAMPLES / "quiz.toml")
    hits = []
    for row in lines_of(EXAMPLES / "quiz.jsonl"):
        score = tree.score(
            prompt=f"Question: {row['question']}\nAnswer:", candidates=row["choices"]
        )
        logprobs = np.array([entry["logprob"] for entry in score["candidates"]])
        per_character = logprobs / [len(choice) for choice in row["choices"]]
        hits.append([logprobs.argmax() == row["answer"], per_character.argmax() == row["answer"]])
    assert [found["acc"], found["acc_norm"]] == list(np.mean(hits, axis=0))
    assert (found["labels_read_as"], found["auc"], found["confusion"]) == ("indices", None, None)


def test_one_candidate_gives_perplexity(tree, tmp_path):
    (rows := tmp_path / "in.csv").write_text(
        "start,end\nThe capital of France is,Paris\nI ate a,cloud"
    )
    (task := tmp_path / "task.toml").write_text('prompt = "{start}"\ncandidates = ["{end}"]')
    found = evaluate(tree, rows, task, "--output", tmp_path / "out.jsonl")
    logprobs = [line["candidates"][0]["logprob"] for line in lines_of(tmp_path / "out.jsonl")]
    assert found["perplexity"] == pytest.approx(math.exp(-np.mean(logprobs)))
    assert (found["greedy_rate"], found["accuracy"], found["nll"]) == (0.5, None, None)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_resumed_evaluation_counts_every_row(name, qwen3, tmp_path):
    rows, out = tmp_path / "in.csv", tmp_path / name
    rows.write_bytes(REVIEWS.read_bytes().replace(b"r03,", b"r00,Fine,unsure\nr0,a,b,c\nr03,"))
    whole = evaluate(qwen3, rows, SENTIMENT, "--output", out, exit_code=1)
    out.write_bytes(out.read_bytes()[: out.stat().st_size // 2])
    resumed = evaluate(qwen3, rows, SENTIMENT, "--output", out, exit_code=1)
    assert (resumed["rows"], resumed["errors"], resumed["confusion"]) == (14, 2, whole["confusion"])
    assert resumed["nll"] == pytest.approx(whole["nll"], abs=1e-5)


def test_mistakes_are_found_before_a_model_loads(tmp_path):
    def said(*flags):
        return run("eval", REVIEWS, "--task", SENTIMENT, "--model=/no/such/model", *flags).stderr

    assert "no gold column `truth`" in said("--label=truth")
    assert "--positive" in said("--positive=maybe")
    (tmp_path / "mine.html").write_text("precious")
    assert "--overwrite" in said("--report", tmp_path / "mine.html")


def test_saturated_probabilities_make_no_ties():
    log_odds = []
    for gap in (40, 50, 800, 900):
        score = msgspec.convert(reply({"no": -1.0 - gap, "yes": -1.0}), Score)
        assert score.probabilities["yes"] == 1
        logs = metrics.label_logs(score, Task(prompt=""))
        log_odds.append(logs["yes"] - logs["no"])
    assert log_odds == pytest.approx([40, 50, 800, 900])
    assert metrics.Roc([0, 0, 0, 1], log_odds).auc() == 1


def test_ece_and_thresholds_by_hand():
    assert metrics.ece([0.55, 0.55, 1.0, 0.9], [1, 0, 1, 0]) == pytest.approx((0.05 + 0.45) / 2)
    roc = metrics.Roc([0] * 100 + [1] * 4, [*range(100), 200, 98.5, 95.5, -1])
    assert (roc.at(0.01).recall, roc.at(0.01).log_odds) == (0.5, 98.25)
    assert (roc.at(0.05).recall, roc.at(0.05).false_positive_rate) == (0.75, 0.04)
    assert metrics.Roc([0, 1], [1, 0]).at(0.05).threshold is None


def test_the_terminal_shows_labels_as_text_and_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    labels = ["[bold]no[/bold]", ":smile: [/x]"]
    rows, task = tmp_path / "in.json", tmp_path / "task.toml"
    rows.write_text(json.dumps([{"text": "a", "gold": label} for label in labels]))
    task.write_text(f'prompt = "{{text}}"\ncandidates = {labels}\nlabel = "gold"')
    with StandIn() as service:
        service.logprobs = dict(zip(labels, [-1.0, -2.0], strict=True))
        shown = run("eval", rows, "--task", task, "--url", service.url).stdout
    assert "  Mean negative log probability of the gold label\n" in shown
    assert shown.splitlines()[-3:] == [
        'gold \\ choice      "[bold]no[/bold]"  ":smile: [/x]"',
        '"[bold]no[/bold]"  1                  0',
        '":smile: [/x]"     1                  0',
    ]


@pytest.mark.sweep
def test_the_report_shows_text_as_text_and_loads_nothing(qwen3, tmp_path):
    markup = "<img src=x><script>document.title = 'ran'</script> $title"
    labels = ["<b>no</b>", "<i>yes</i>"]
    rows, task, report = (tmp_path / name for name in ("in.json", "task.toml", "report.html"))
    rows.write_text(json.dumps([{"text": markup, "gold": label} for label in labels]))
    task.write_text(f'prompt = "{{text}}"\ncandidates = {labels}\nlabel = "gold"')
    for _ in range(2):  # An earlier report is replaced.
        evaluate(qwen3, rows, task, "--report", report)
    with chromium() as browser:
        page = browser.new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        assert requests == [report.as_uri()] and page.locator("img, script, b, i").count() == 0
        assert markup in page.inner_text(".mistakes") and labels[0] in page.inner_text(".matrix")
        assert page.locator("svg polyline").count() == 3  # Coverage, reliability and ROC.
