"""`scorer compare`, against SciPy."""

import json
from contextlib import nullcontext

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

from scorer.cli import main
from scorer.client.local import Address
from scorer.evaluation.uncertainty import paired_interval, paired_p_value
from tests.support.jobs import SENTIMENT, run, write_reviews
from tests.support.scripted_task import json_of, script, write_rows, write_task
from tests.support.stand_in import StandIn, refusal

LABELS = ["x", "y", "z"]


def test_two_tasks_are_paired_and_a_refused_row_counts_as_wrong(scripted, tmp_path):
    random = np.random.default_rng(1)
    gold, abstained = random.integers(3, size=200), random.random(200) < 0.3
    a, b = (random.normal(size=(200, 3)) + lift * np.eye(3)[gold] for lift in (0.5, 1.5))
    rows = [
        {"id": f"t{n}", "gold": LABELS[gold[n]], "a": script(LABELS, a[n])}
        | {"b": script(LABELS[::-1], b[n][::-1], abstained=bool(abstained[n]))}
        for n in range(200)
    ]
    scripted.error = lambda item: (
        item["input"] in ({"a": rows[0]["a"]}, {"b": rows[1]["b"]})
        and refusal("Too long.", "invalid_request_error")
    )
    args = ["compare", write_rows(tmp_path, rows), "--url", scripted.url]
    args += [
        "--task",
        write_task(tmp_path, LABELS),
        "--task",
        write_task(tmp_path, LABELS[::-1], "b"),
    ]
    found = json_of(*args, exit_code=1)

    first, second = (logs.argmax(1) == gold for logs in (a, b))
    first[0] = second[1] = False
    abstained[1] = True
    gained, lost = (second & ~first).sum(), (first & ~second).sum()
    assert [found[key] for key in ("rows", "errors", "gained", "lost")] == [200, 0, gained, lost]
    assert found["difference"] == pytest.approx(second.mean() - first.mean())
    assert found["p_value"] == pytest.approx(stats.binomtest(gained, gained + lost).pvalue)
    by_t = stats.ttest_rel(second * 1.0, first * 1.0).confidence_interval()
    assert found["interval"] == pytest.approx(by_t, abs=0.005)
    assert (found["first"]["accuracy"], found["first"]["coverage"]) == (first.mean(), 199 / 200)
    assert found["second"]["coverage"] == (~abstained).mean()
    assert found["second"]["accuracy_when_answered"] == second[~abstained].mean()
    assert found["changed"] == [
        {"row": n + 1, "input_id": f"t{n}", "gold": LABELS[gold[n]]}
        | {"first": None if n == 0 else LABELS[a[n].argmax()]}
        | {"second": None if n == 1 else LABELS[b[n].argmax()]}
        | {"right": "second" if second[n] else "first"}
        for n in np.flatnonzero(first != second)
    ]
    shown = run(*args)
    assert "The second is more accurate." in shown.stdout and "For the first, 1 of" in shown.stderr
    assert f"{gained - 10} more left out" in shown.stdout
    assert f'"{found["changed"][0]["input_id"]}"' in shown.stdout


@pytest.mark.parametrize(("up", "down"), [(0.02, 0.02), (0.3, 0.05), (0.1, 0.4)])
def test_the_interval_holds_the_truth_as_often_as_it_says(up, down, rows=25):
    outcomes = [(g, lost) for g in range(rows + 1) for lost in range(rows + 1 - g)]
    bounds = np.array([paired_interval(g, lost, rows) for g, lost in outcomes])
    counts = [(g, lost, rows - g - lost) for g, lost in outcomes]
    chances = stats.multinomial(rows, [up, down, 1 - up - down]).pmf(counts)
    assert chances[(bounds[:, 0] <= up - down) & (up - down <= bounds[:, 1])].sum() > 0.94
    seen = np.array([(g - lost) / rows for g, lost in outcomes])
    assert ((bounds[:, 0] <= seen) & (seen <= bounds[:, 1])).all()
    assert (np.diff(bounds) > 0).all() and paired_p_value(0, 0) == paired_p_value(4, 4) == 1


def test_two_services_score_one_sample_of_a_pipe(tmp_path):
    rows = write_reviews(tmp_path / "in.csv", 90).read_bytes()
    with StandIn() as one, StandIn() as other:
        other.model, other.logprobs = "other", {"negative": -2.0, "positive": -1.0}
        args = ["compare", "-", f"--task={SENTIMENT}", "--limit=9", "--json"]
        args += ["--url", one.url, "--api-key=k1", "--url", other.url, "--api-key=k2"]
        found = json.loads(CliRunner().invoke(main, args, input=rows).stdout)
        assert sorted(map(str, one.scored)) == sorted(map(str, other.scored))
        assert (one.posts[0][1], other.posts[0][1]) == ("Bearer k1", "Bearer k2")
    assert (found["second"]["model"], found["rows"], len(found["changed"])) == ("other", 9, 9)


def test_a_model_and_a_service_keep_their_order(tmp_path, monkeypatch):
    job = ["compare", write_reviews(tmp_path / "in.csv", 2), "--task", SENTIMENT]
    with StandIn() as served, StandIn() as loaded:
        loaded.model = "loaded"
        local = nullcontext(Address(loaded.url, None))
        monkeypatch.setattr("scorer.cli.target.local_service", lambda *_, **__: local)
        flags = ["--model=loaded", f"--url={served.url}"]
        assert json_of(*job, *flags)["first"]["model"] == "loaded"
        assert json_of(*job, *flags[::-1])["second"]["model"] == "loaded"
        assert "do not show that either" in run(*job, *flags).stdout


@pytest.mark.parametrize("flags", [[], ["--model=a", "--model=b", "--model=c"], ["--task=a"] * 2])
def test_it_takes_exactly_two(flags):
    done = run("compare", "in.csv", "--task", SENTIMENT, *flags)
    assert done.exit_code == 2 and "two things to compare" in done.stderr


def test_one_tasks_examples_are_left_out_of_both(tmp_path):
    (rows := tmp_path / "in.csv").write_text("review,sentiment\nGood,positive\nBad,negative\n")
    example = '[[examples]]\nlabel = "positive"\ninput = {review = "Good"}\n'
    (shown := tmp_path / "shown.toml").write_text(
        SENTIMENT.read_text().replace("version = 1", "version = 2") + example
    )
    with StandIn() as service:
        found = json_of("compare", rows, "--task", SENTIMENT, "--task", shown, "--url", service.url)
    assert (found["rows"], found["first"]["accuracy"], found["difference"]) == (1, 1, 0)


def test_a_row_whose_label_one_task_lacks_counts_as_wrong_for_it(scripted, tmp_path):
    old, new = script(["x", "y"], [-1, -2]), script(LABELS, [-2, -3, -1])
    rows = [{"gold": gold, "a": old, "b": new} for gold in "xxzzz"]
    tasks = write_task(tmp_path, ["x", "y"]), write_task(tmp_path, LABELS, "b")
    job = ["compare", write_rows(tmp_path, rows), "--url", scripted.url]
    found = json_of(*job, "--task", tasks[0], "--task", tasks[1])
    assert (found["first"]["accuracy"], found["second"]["accuracy"]) == (2 / 5, 3 / 5)
    assert (found["first"]["cannot_be_right"], found["errors"], found["gained"]) == (3, 0, 3)
