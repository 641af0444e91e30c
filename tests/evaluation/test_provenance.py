"""Fits and kept scores record the weights, the precision and the join that they were made with."""

import pytest

from scorer.tasks.files import load_task
from tests.support.jobs import run, saved
from tests.support.made_up import MadeUpModel
from tests.support.scripted import scripted


def calibrate(service, folder, *flags, endings=("",), prompt="{text} is"):
    rows = "".join(
        f"Thing {'ab'[n % 2] * n}{endings[n % len(endings)]},{n % 2}\n" for n in range(24)
    )
    task = f'prompt = "{prompt}"\ncandidates = ["hot", "cold"]\nlabel = "gold"'
    return run(
        *("calibrate", saved(folder, "rows.csv", f"text,gold\n{rows}"), "--labels-are=indices"),
        *("--task", saved(folder, "task.toml", task), "-o", folder / "fitted.toml", "--overwrite"),
        *("--method=bias", "--url", service.url, *flags),
    )


def fitted(folder):
    return load_task(str(folder / "fitted.toml"))


def outcome(task, **info):
    with scripted(MadeUpModel(**info)) as service:
        reply = service.http.post("/v1/score", json={"task": task, "input": {"text": "Ice"}}).json()
    return reply["error"]["message"] if "error" in reply else "scored"


def test_a_fit_is_refused_on_other_weights(tmp_path):
    with scripted(MadeUpModel(fingerprint="first")) as service:
        assert calibrate(service, tmp_path).exit_code == 0
    task = fitted(tmp_path).as_data()
    assert (task["version"], task["fit"]["fingerprint"]) == (3, "first")
    assert outcome(task, fingerprint="first") == outcome(task, fingerprint=None) == "scored"
    assert "other weights" in (said := outcome(task, fingerprint="second"))
    assert "scorer calibrate" in said
    with scripted(MadeUpModel(fingerprint="second")) as service:
        job = ["batch", tmp_path / "rows.csv", "--task", tmp_path / "fitted.toml"]
        assert "other weights" in run(*job, "-o", tmp_path / "o.csv", "--url", service.url).stderr
    assert not (tmp_path / "o.csv").exists()
    del task["fit"]["fingerprint"]
    assert outcome(task, fingerprint="second") == "scored"


def test_kept_scores_are_refused_on_other_weights(tmp_path):
    keep = f"--scores={tmp_path / 'kept'}"
    for fingerprint, exit_code, asked in (("first", 0, 24), ("second", 1, 0), ("first", 0, 0)):
        with scripted(MadeUpModel(fingerprint=fingerprint)) as service:
            done = calibrate(service, tmp_path, keep)
        rows = {tuple(query.context) for query in service.engine.queries}
        assert (done.exit_code, len(rows)) == (exit_code, asked)
        assert ("choose another --scores" in done.stderr) == bool(exit_code)


@pytest.mark.parametrize(
    ("made", "served", "holds"),
    [
        ("float32", "bfloat16", True),
        ("float16", "gguf 32-bit", True),
        ("bfloat16 gptq", "bfloat16 gptq", True),
        ("float32", "bfloat16 gptq", False),
        ("gguf 4-bit", "float32", False),
    ],
)
def test_a_fit_carries_over_to_another_dtype_but_not_to_a_quantisation(made, served, holds):
    fit = {"model": "m", "precision": made}
    task = {"prompt": "{text} is", "candidates": ["hot", "cold"], "fit": fit}
    said = outcome(task, name="m", precision=served)
    assert said == "scored" if holds else f'fitted in "{made}"' in said


class Prefers(MadeUpModel):
    """Likes one join after a full stop, and the other in the shortest prompts."""

    def __init__(self, join):
        super().__init__()
        self._liked = self.tokenizer.encode(f"{join}hot") + self.tokenizer.encode(f"{join}cold")

    def logprob(self, history, token):
        is_liked = (token in self._liked) != (len(history) <= 5)
        return super().logprob(history, token) / 100 - (1 if is_liked else 9)


@pytest.mark.parametrize(
    ("liked", "endings", "join"), [(" ", ["."], " "), ("", ["."], ""), ("", [".", "x"], " ")]
)
def test_a_new_fit_learns_from_one_join_and_keeps_it(liked, endings, join, tmp_path):
    with scripted(Prefers(liked)) as service:
        assert calibrate(service, tmp_path, endings=endings, prompt="{text}").exit_code == 0
        asked = set(service.engine.tokenizer.encode(f"{join}hot{join and ' cold'}"))
        assert all(
            len(q.wanted(0)) == 2 and asked <= {*q.wanted(0)} for q in service.engine.queries[-24:]
        )
        items = [{"input": {"text": f"Thing {n}."}} for n in range(20)]
        replies = service.post("/v1/score/batch", task=fitted(tmp_path).as_data(), items=items)
    assert {reply["separator"] for reply in replies["data"]} == {join}
