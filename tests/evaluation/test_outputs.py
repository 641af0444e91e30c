"""A task with several outputs, from a sheet to a tagged workbook, on the real model."""

import json

import numpy as np
import openpyxl
import pytest
from pytest import approx
from scipy.special import logsumexp, softmax
from sklearn.metrics import f1_score, precision_score, recall_score
from sklearn.preprocessing import MultiLabelBinarizer

from scorer import Client, ScorerError
from scorer.tasks.files import load_task
from tests.support.jobs import EXAMPLES, cells_of, lines_of, run, saved
from tests.support.reference import TOLERANCE, naive_join

SHEET, INBOX = EXAMPLES / "sheet.csv", EXAMPLES / "inbox.csv"
TAGS = ["angry", "refund", "repeat"]
UNFITTED = {
    "prompt": "Text: {text}",
    "outputs": {
        "topic": {"candidates": {"pay": ["billing", "Billing"], "{x}": "late delivery"}},
        "tags": {"tags": {"cash": "Is it about {money}?", "long": "Is it odd? " + "qz7 " * 70}},
    },
}


def ok(*args):
    done = run(*args)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("outputs")


@pytest.fixture
def fitted(tree, folder):
    task, fitted = folder / "task.toml", folder / "fitted.toml"
    if not fitted.exists():
        ok("init", SHEET, "--label=topic", "--label=urgency", "--tags=tags", "-o", task)
        flags = ["--target-accuracy=0.8", "--method=hidden", f"--scores={folder}/scores.db"]
        ok("calibrate", SHEET, "--task", task, "-o", fitted, "--url", tree.url, *flags)
    return fitted


def test_each_question_gets_what_transformers_gives_after_it(tree, reference):
    text = "I was charged twice"
    reply = tree.post("/v1/score", task=UNFITTED, input={"text": text})

    def shares(question, *answers):
        prompt = f"Text: {text}\nQuestion: {question}\nAnswer:"
        context, tokens = naive_join(reference.tokenizer, prompt, [f" {a}" for a in answers])
        return [sum(reference.token_logprobs(context, each)) for each in tokens]

    *billing, late = shares("What is its topic?", "billing", "Billing", "late delivery")
    topic, tags = reply["outputs"]["topic"], reply["outputs"]["tags"]
    expected = dict(zip(("pay", "{x}"), softmax([logsumexp(billing), late]), strict=True))
    assert topic["probabilities"] == approx(expected, abs=TOLERANCE)
    for tag, question in UNFITTED["outputs"]["tags"]["tags"].items():
        said = softmax(shares(f"{question} Answer yes or no.", "yes", "Yes", "no", "No"))
        assert tags["probabilities"][tag] == approx(said[:2].sum(), abs=TOLERANCE)
    assert tags["choices"] == [tag for tag, p in tags["probabilities"].items() if p >= 0.5]
    assert set(reply) == {"id", "object", "model", "outputs", "usage", "warnings"}
    assert set(topic) == {"choice", "probabilities"} and not reply["warnings"]
    with Client(tree.url) as client, pytest.raises(ScorerError, match="decided by the task"):
        client.score(task=UNFITTED, input={"text": text}, temperature=2)


def test_a_sheet_becomes_a_tagged_workbook(tree, fitted, tmp_path):
    texts = ["=1+1", "007", "<r><t>a</t></r>", "https://example.org", "a\x01_x0041_"]
    rows = INBOX.read_text() + "".join(f"{n},{text}\n" for n, text in enumerate(texts, 9))
    output = tmp_path / "tagged.xlsx"
    job = ["batch", saved(tmp_path, "in.csv", rows), "--task", fitted, "--url", tree.url]
    ok(*job, "-o", output)
    header, *lines = openpyxl.load_workbook(output).active.iter_rows()
    names = [cell.value for cell in header]
    assert names[:6] == ["id", "text", "row", "topic", "urgency", "tags"]
    found = [dict(zip(names, (cell.value for cell in line), strict=True)) for line in lines]
    topics = ["billing", "delivery", "product", "delivery", "billing", "product"]
    assert sum(row["topic"] == t for row, t in zip(found, topics, strict=False)) >= 5
    assert "refund" in found[0]["tags"] and found[1]["tags"] is None
    assert {line[1].data_type for line in lines} == {"s"} and not lines[11][1].hyperlink
    assert [row["text"] for row in found[8:12]] == texts[:4]
    assert found[8]["abstain_reason(topic)"] == "unlike_any_label"

    ok(*job, "-o", tmp_path / "tagged.csv")
    for row, same in zip(found, cells_of(tmp_path / "tagged.csv"), strict=True):
        assert row["p(tags: refund)"] == approx(float(same["p(tags: refund)"]), abs=TOLERANCE)

    ok(*job, "-o", output)  # Its own workbook may be replaced.
    (book := openpyxl.load_workbook(output)).active["D2"] = "corrected"
    book.save(output)
    refused = run(*job, "-o", output)
    assert refused.exit_code == 1 and "not as this job left it" in refused.output
    assert openpyxl.load_workbook(output).active["D2"].value == "corrected"


def test_all_outputs_cost_one_reading(tree, fitted):
    task = load_task(str(fitted)).as_data()
    one = task | {"outputs": {"topic": task["outputs"]["topic"]}}
    whole, single = (
        tree.post("/v1/score", task=given, input={"text": "My lamp is late"}, cache_salt=salt)
        for given, salt in ((task, "whole"), (one, "single"))
    )
    assert whole["usage"] == single["usage"] and whole["usage"]["candidate_tokens"] == 0
    assert list(whole["outputs"]) == ["topic", "urgency", "tags"]


def test_eval_and_compare_agree_with_scikit_learn(tree, fitted, tmp_path):
    rows = SHEET.read_text().splitlines()[:13]
    rows[2:5] = [row.rpartition(",")[0] + ",repeat" for row in rows[2:5]]  # So that some are wrong.
    file, report = saved(tmp_path, "rows.csv", "\n".join(rows)), tmp_path / "report.html"
    using = [file, "--task", fitted, "--url", tree.url]
    found = json.loads(ok("eval", *using, "--json", "-o", tmp_path / "s.jsonl", "--report", report))
    binary = MultiLabelBinarizer(classes=TAGS).fit([])
    gold = binary.transform(
        filter(None, r["tags"].split("; ")) for r in cells_of(tmp_path / "rows.csv")
    )
    chosen = binary.transform(
        r["outputs"]["tags"]["choices"] for r in lines_of(tmp_path / "s.jsonl")
    )
    tags = found["outputs"]["tags"]
    assert (
        0 < tags["micro_f1"] == approx(f1_score(gold, chosen, average="micro"))
        and tags["micro_f1"] < 1
    )
    assert tags["macro_f1"] == approx(f1_score(gold, chosen, average="macro"))
    for name, metric in (("precision", precision_score), ("recall", recall_score)):
        assert [tags["per_label"][t][name] for t in TAGS] == approx(
            metric(gold, chosen, average=None)
        )
    assert found["outputs"]["topic"]["micro_f1"] == found["outputs"]["topic"]["accuracy"] > 0.9
    assert all(f'<h1 class="output">{name}' in report.read_text() for name in found["outputs"])

    for _ in ("scores", "reads its table"):
        again = json.loads(ok("eval", *using, "--json", "-o", tmp_path / "s.csv"))
        assert again["outputs"]["tags"]["per_label"] == tags["per_label"]
    assert "== tags ==" in ok("eval", *using, "-o", tmp_path / "s.csv")

    eager = tmp_path / "eager.toml"
    head, mark, tail = fitted.read_text().partition("[outputs.tags.thresholds]")
    eager.write_text(
        head + mark + "\nangry = 0\nrefund = 0\nrepeat = 0\n\n" + tail.partition("\n\n")[2]
    )
    compared = json.loads(ok("compare", *using, "--task", eager, "--json"))["outputs"]
    every = f1_score(gold, np.ones_like(gold), average="micro")
    assert compared["tags"]["difference"] == approx(every - tags["micro_f1"])
    assert compared["tags"]["p_value"] < 0.5 and compared["topic"]["difference"] == 0
    assert compared["tags"]["changed"][0]["second"] == TAGS
    assert "in micro-F1" in ok("compare", *using, "--task", eager)


@pytest.mark.sweep
def test_new_labels_are_added_and_the_prompt_stays(tree, fitted, folder, tmp_path):
    more = "".join(f"I forgot password {n},account,low,Login\n" for n in range(3))
    file, new = saved(tmp_path, "more.csv", SHEET.read_text() + more), tmp_path / "new.toml"
    edited = saved(tmp_path, "e.toml", fitted.read_text().replace("its topic?", "it about?"))
    flags = ["--task", edited, "-o", new, "--url", tree.url, f"--scores={folder}/scores.db"]
    assert "--add-labels" in run("calibrate", file, *flags).output and not new.exists()
    ok("calibrate", file, *flags, "--add-labels", "--method=hidden")
    outputs = load_task(str(new)).outputs
    assert outputs["topic"].question == "What is it about?"
    assert (outputs["topic"].labels()[-1], outputs["tags"].labels()) == (
        "account",
        [*TAGS, "Login"],
    )
    with Client(tree.url) as client:
        found = client.score(task=new, input={"text": "I forgot my password"}).outputs
    assert found["topic"].choice == "account" and "Login" in found["tags"].choices


@pytest.mark.sweep
def test_without_hidden_states_the_questions_are_fitted(tree, tmp_path):
    file = saved(tmp_path, "rows.csv", "\n".join(SHEET.read_text().splitlines()[:21]))
    task = saved(
        tmp_path,
        "t.toml",
        'prompt = "{text}"\n[outputs.urgency]\ncandidates = ["low", "high"]\n'
        '[outputs.tags]\ntags = {refund = "Refund?", angry = "Angry?", repeat = "Again?"}',
    )
    flags = ["--task", task, "--method=bias", "-o", tmp_path / "f.toml", "--url", tree.url]
    figures = json.loads(ok("calibrate", file, *flags, "--json"))["outputs"]["tags"]
    assert figures["held_out"][figures["method"]]["nll"] < figures["held_out"]["unfitted"]["nll"]
    ok("batch", file, "--task", tmp_path / "f.toml", "-o", tmp_path / "s.jsonl", "--url", tree.url)
    shares = [
        line["outputs"]["tags"]["probabilities"]["refund"]
        for line in lines_of(tmp_path / "s.jsonl")
    ]
    assert np.mean(shares) == approx(8 / 20, abs=0.1)


def test_pick_gives_the_rows_in_most_doubt(tree, fitted, tmp_path):
    rows = INBOX.read_text().replace("\n", ",\n").replace("text,", "text,topic")
    rows += "9,do you deliver to  ICELAND?,\n10,Is it a bill or a box?,billing\n"
    using = [saved(tmp_path, "in.csv", rows), "--task", fitted, "--url", tree.url]
    assert "2 rows to label, of 8" in ok("pick", *using, "--rows=2", "-o", tmp_path / "next.csv")
    picked = cells_of(tmp_path / "next.csv")
    assert [(row["topic"], row["urgency"], row["tags"]) for row in picked] == [("", "", "")] * 2
    assert all(row["predicted topic"] and int(row["id"]) < 9 for row in picked)
