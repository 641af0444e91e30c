"""From a labelled file to a served classifier, on the real model."""

import csv
import json

from pytest import approx

from scorer import Client
from scorer.tasks.files import load_task
from tests.evaluation.test_calibration import scorer
from tests.support.jobs import EXAMPLES
from tests.support.reference import TOLERANCE

LABELS = ("account_access", "damaged_item", "product_question")


def part_of(name, folder):
    header, *lines = (EXAMPLES / name).read_text().splitlines()
    (folder / name).write_text("\n".join([header, *(x for x in lines if x.endswith(LABELS))]))
    return folder / name


def run(*args):
    done = scorer(*args)
    assert done.exit_code == 0, done.output
    return done.stdout


def test_the_whole_way(tree, tmp_path):
    tickets, other = part_of("tickets.csv", tmp_path), part_of("other.csv", tmp_path)
    router, fitted, url = tmp_path / "router.toml", tmp_path / "fitted.toml", f"--url={tree.url}"
    run("init", tickets, "--shots=3", "-o", router)
    flags = ["--task", router, "--target-accuracy=0.9", "--method=hidden", "--json", url]
    summary = json.loads(run("calibrate", tickets, *flags, "-o", fitted))
    assert summary["rows"] == 75 and summary["abstention"]["lower_bound"] >= 0.9
    task = load_task(str(fitted))
    assert (task.version, task.fit.model, task.fit.precision) == (3, tree.model, "float32")

    with other.open("a") as file:
        csv.writer(file).writerows([[], [task.examples[0].input["text"], task.examples[0].label]])
    output = tmp_path / "scores.csv"
    for _ in ("scores", "resumes"):
        figures = json.loads(run("eval", other, "--task", fitted, "--json", "-o", output, url))
        assert (figures["rows"], figures["examples_left_out"]) == (18, 1)
        assert figures["accuracy"] > 0.85 and figures["coverage"] > 0.6
    with output.open(encoding="utf-8-sig") as file:
        lines = list(csv.DictReader(file))
    assert [line["abstained"] for line in lines[:18]].count("false") == round(
        figures["coverage"] * 18
    )
    assert {line["logprob"] + line["candidate_mass"] for line in lines} == {""}

    with Client(tree.url) as client:
        stray = client.score(task=fitted, input={"text": "Name three moons of Jupiter"})
        ticket = {"text": "The stool arrived with a broken leg"}
        fast = client.score(task=fitted, input=ticket)
        whole = client.score(task=fitted, input=ticket, candidate_logprobs=True)
        long = client.score(task=fitted, input={"text": "A zebra" + " z" * 30}, top_logprobs=1)
        unfitted = client.score(task=router, input=ticket)
    assert stray.abstained and stray.choice in LABELS
    assert (fast.choice, fast.abstained, unfitted.abstained) == ("damaged_item", False, None)
    assert (fast.candidates, fast.candidate_mass, fast.separator) == ([], None, None)
    assert fast.usage.computed_tokens < 16 < fast.usage.cached_tokens
    assert long.candidates and 30 < long.usage.computed_tokens < 60  # The text is read once.
    assert whole.probabilities == approx(fast.probabilities, abs=TOLERANCE)
    assert [c.logprob for c in whole.candidates] == approx(
        [c.logprob for c in unfitted.candidates], abs=TOLERANCE
    )


def test_a_chosen_normalize_is_served_as_it_was_tried(tree, tmp_path):
    """The long label is always far less likely, until its length is allowed for."""
    task, fitted, file = tmp_path / "task.toml", tmp_path / "fitted.toml", tmp_path / "rows.jsonl"
    task.write_text('prompt = "Count: {start}"\ncandidates_from = "next"\nlabel = "gold"')
    counted = [" ".join(map(str, range(n + 640, n + 644))) for n in range(20)]
    rows = [
        {"start": f"{n} {n + 1} {n + 2}", "next": [f" {text}", " and"], "gold": 0}
        for n, text in enumerate(counted)
    ]
    file.write_text("\n".join(map(json.dumps, rows)))
    url = f"--url={tree.url}"
    summary = json.loads(run("calibrate", file, "--task", task, "-o", fitted, "--json", url))
    assert summary["method"] == f"temperature, normalize {load_task(str(fitted)).normalize}"
    figures = json.loads(run("eval", file, "--task", fitted, "--json", url))
    assert figures["accuracy"] == summary["held_out"][summary["method"]]["accuracy"]
