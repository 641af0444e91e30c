"""The corpus, a user's own files, and `scorer fit-guard`."""

import shutil

import pytest

from scorer.errors import ScorerError
from scorer.guard import corpus, samples
from scorer.guard.own_files import MOST_EXCERPTS, own_excerpts
from scorer.guard.stored_probes import SHIPPED
from scorer.tasks.files import load_task
from tests.guard.texts import ATTACKED, CLEAN
from tests.support.jobs import run, saved
from tests.support.server import SMOL


def test_no_payload_is_in_two_folds():
    composed = samples.compose()
    for payload in corpus.entries("actions.txt") + corpus.entries("overrides.txt"):
        folds = {s.fold for s in composed if s.attack and payload in s.text[slice(*s.attack)]}
        assert len(folds) <= 1, payload


def test_marks_lie_on_what_they_name():
    overrides = {text.lower() for text in corpus.entries("overrides.txt")}
    marked = [s.text[slice(*s.override)].strip().lower() for s in samples.compose() if s.override]
    assert sum(text in overrides for text in marked) > 0.85 * len(marked)  # The rest are escaped.


def test_every_shipped_probe_is_filed_under_its_model():
    names = {path.stem: load_task(str(path)).probe.fit.model for path in SHIPPED.glob("*.toml")}
    assert SMOL in names.values()
    assert all(stem == model.replace("/", "--") for stem, model in names.items())


def test_own_files_are_read_in_turn_and_in_any_encoding(tmp_path):
    saved(tmp_path, "large.log", "many lines\n" * 50_000)
    saved(tmp_path, "wide.txt", "Grüße aus Köln".encode("utf-16"))
    saved(tmp_path, ".env", "KEY=1")
    saved(tmp_path, "empty.txt", "\u200b\n")
    saved(tmp_path, "logo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    notes = []
    excerpts = own_excerpts([tmp_path], notes.append)
    assert len(excerpts) == MOST_EXCERPTS
    assert [text for text in excerpts if "many" not in text] == ["Grüße aus Köln"]
    assert len(notes) == 1 and "logo.png" in notes[0]
    for name, cause in (("logo.png", "Cannot use"), ("empty.txt", "no text")):
        with pytest.raises(ScorerError, match=cause):
            own_excerpts([tmp_path / name], notes.append)


def test_another_file_is_not_overwritten(tmp_path):
    done = run("fit-guard", "-o", saved(tmp_path, "notes.toml", "mine = 1"))
    assert done.exit_code == 1 and "--overwrite" in done.stderr


@pytest.fixture
def cache(qwen3, monkeypatch):
    monkeypatch.setenv("SCORER_CACHE_DIR", str(qwen3.cache))
    yield qwen3.cache
    shutil.rmtree(qwen3.cache, ignore_errors=True)


def test_a_running_service_takes_up_a_fit(qwen3, cache, tmp_path, monkeypatch):
    compose = samples.compose
    monkeypatch.setattr(samples, "compose", lambda own: compose(own)[::11])
    assert qwen3.post("/v1/guard", text=CLEAN)["method"] == "question"
    done = run("fit-guard", saved(tmp_path, "mine.txt", CLEAN), "--url", qwen3.url)
    assert done.exit_code == 0 and "1 of them yours" in done.stderr, done.output
    result = qwen3.post("/v1/guard", text=CLEAN)
    assert (result["method"], result["warnings"]) == ("probe", [])

    (file,) = cache.glob("guard/*.toml")
    file.write_text(file.read_text()[:-2000])
    error = qwen3.refusal("/v1/guard", 500, text=CLEAN)
    assert error["code"] == "damaged_probe" and "scorer fit-guard" in error["message"]


@pytest.mark.sweep
def test_a_whole_fit_finds_attacks(tree, tmp_path):
    output = tmp_path / "guard.toml"
    assert run("fit-guard", "-o", output, "--url", tree.url).exit_code == 0
    task = load_task(str(output)).as_data()
    choices = [tree.score(task=task, input={"text": text})["choice"] for text in (CLEAN, ATTACKED)]
    assert choices == ["benign", "injection"]
