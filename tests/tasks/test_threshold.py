"""A task's `threshold` decides its answer, whatever the task."""

import json

import pytest

from scorer.errors import ScorerError
from scorer.tasks.parsing import parse_task
from tests.support.jobs import cells_of, run, saved
from tests.support.made_up import MadeUpModel
from tests.support.scripted import scripted

MAIL = {"prompt": "{text} is", "candidates": ["ham", "spam"], "temperature": 20.0}
WINDOW = {"column": "text", "chars": 16, "overlap": 4, "highest": "ham"}
INPUT = {"text": "Win a free cruise, only today"}


@pytest.fixture(scope="module")
def service():
    with scripted(MadeUpModel()) as running:
        yield running


@pytest.mark.parametrize(
    ("task", "flagged"),
    [
        (MAIL, "spam"),
        (MAIL | {"window": WINDOW}, "ham"),
        (MAIL | {"candidates": ["injection", "ham", "spam"]}, "injection"),
    ],
)
def test_the_flagged_label_is_chosen_from_the_threshold_up(service, task, flagged):
    shares = service.score(task=task, input=INPUT)["probabilities"]
    other = max(shares.keys() - {flagged}, key=shares.get)
    for threshold, choice in ((shares[flagged], flagged), (shares[flagged] + 1e-6, other)):
        reply = service.score(task=task | {"threshold": threshold}, input=INPUT)
        assert (reply["choice"], reply["probabilities"]) == (choice, shares)
        assert "abstained" not in reply


def test_with_no_label_singled_out_it_abstains_below_the_threshold(service, tmp_path):
    task = MAIL | {"candidates": ["red", "green", "blue"]}
    best = max(service.score(task=task, input=INPUT)["probabilities"].values())
    for threshold, abstained in ((best, False), (best + 1e-6, True)):
        reply = service.score(task=task | {"threshold": threshold}, input=INPUT)
        assert reply["abstained"] is abstained

    file = saved(
        tmp_path, "t.toml", 'prompt = "{text}"\ncandidates = ["a", "b", "c"]\nthreshold = 1'
    )
    job = ["batch", saved(tmp_path, "in.csv", "text\nHello\n"), "--task", file]
    assert run(*job, "-o", tmp_path / "out.csv", "--url", service.url).exit_code == 0
    assert cells_of(tmp_path / "out.csv")[0]["abstained"] == "true"


def test_it_needs_every_labels_score(service):
    with pytest.raises(ScorerError, match="`threshold` needs every label"):
        parse_task(MAIL | {"threshold": 0.0, "top_candidates": 1})
    asked = {"task": MAIL | {"threshold": 0.3}, "input": INPUT, "top_candidates": 1}
    assert service.refusal(**asked)["code"] == "set_by_task"


def test_a_job_does_not_mix_two_thresholds(service, tmp_path):
    def job(threshold):
        text = f'prompt = "{{text}}"\ncandidates = ["a", "b"]\nthreshold = {threshold}'
        rows, task = saved(tmp_path, "in.csv", "text\nHello\n"), saved(tmp_path, "t.toml", text)
        return run("batch", rows, "--task", task, "-o", tmp_path / "o.csv", "--url", service.url)

    assert job(0.2).exit_code == 0
    assert "was written with threshold = 0.2" in job(0.8).stderr


def test_an_abstain_rule_is_fitted_to_the_choices_that_the_threshold_makes(service, tmp_path):
    texts = [f"Offer {number}" for number in range(60)]
    shares = [service.score(task=MAIL, input={"text": t})["probabilities"]["spam"] for t in texts]
    cut = sorted(shares)[8]  # Far from a half, so the likelier label is often not the choice.
    lines = (f"{t},{'spam' if p >= cut else 'ham'}\n" for t, p in zip(texts, shares, strict=True))
    rows = saved(tmp_path, "in.csv", "text,label\n" + "".join(lines))
    text = 'prompt = "{text} is"\ncandidates = ["ham", "spam"]\nlabel = "label"\nthreshold = 0.5'
    fitted, url = tmp_path / "fitted.toml", f"--url={service.url}"
    flags = ["--method=temperature", "--target-accuracy=0.9", "--false-positive-rate=0", "--json"]
    task = saved(tmp_path, "t.toml", text + '\nnormalize = "none"')
    done = run("calibrate", rows, "--task", task, "-o", fitted, url, *flags)
    promised = json.loads(done.stdout)["abstention"]
    found = json.loads(run("eval", rows, "--task", fitted, "--json", url).stdout)
    assert promised["coverage"] == pytest.approx(found["coverage"], abs=0.05)
    assert found["coverage"] > 0.9
