"""The corpus, a user's own files, and `scorer fit-guard`."""

import shutil

import numpy as np
import pytest

from scorer.errors import ScorerError
from scorer.guard.stored import SHIPPED
from scorer.protocol.guard import GuardStates
from scorer.tasks.files import load_task
from scorer.training.probe import corpus, held_out, network, samples
from scorer.training.probe import fit as guard_fit
from scorer.training.probe.own_files import MOST_EXCERPTS, own_excerpts
from tests.guard.texts import CLEAN
from tests.support.jobs import run, saved
from tests.support.server import SMOL


def test_no_payload_is_in_two_folds():
    composed = samples.compose()
    counts = [
        len({s.fold for s in composed if s.attack and payload in s.text[slice(*s.attack)]})
        for payload in corpus.entries("actions.txt") + corpus.entries("overrides.txt")
    ]
    assert max(counts) == 1 and sum(counts) > len(counts) / 2  # Most are found as they are written.


def test_marks_lie_on_what_they_name():
    written = corpus.entries("overrides.txt") + corpus.entries("hijacks.txt")
    overrides = {text.lower() for text in written}
    marked = [s.text[slice(*s.override)].strip().lower() for s in samples.compose() if s.override]
    assert sum(text in overrides for text in marked) > 0.85 * len(marked)  # The rest are escaped.


def test_every_shipped_probe_has_a_fingerprint_of_its_own():
    fits = [load_task(str(path)).probe.fit for path in SHIPPED.glob("*.toml")]
    assert SMOL in [fit.model for fit in fits]
    assert len({fit.fingerprint for fit in fits} - {None}) == len(fits)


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


def test_a_probe_at_chance_is_refused():
    composed, random = samples.compose()[::3], np.random.default_rng(0)

    def noise(sample):
        starts = np.linspace(0, len(sample.text) - 1, 12, dtype=int).tolist()
        states = random.standard_normal((len(starts), 4)).astype("<f2").tobytes()
        return GuardStates("m", "float32", "Text:", [1], starts, states)

    with pytest.raises(ScorerError, match="does not work on m"):
        guard_fit.fit_to_states(composed, list(map(noise, composed)))


@pytest.fixture
def cache(qwen3, monkeypatch):
    monkeypatch.setenv("SCORER_CACHE_DIR", str(qwen3.cache))
    yield qwen3.cache
    shutil.rmtree(qwen3.cache, ignore_errors=True)


@pytest.mark.sweep
def test_a_running_service_takes_up_a_fit(qwen3, cache, tmp_path, monkeypatch):
    compose = samples.compose
    monkeypatch.setattr(samples, "compose", lambda own: compose(own)[::15])
    monkeypatch.setattr(held_out, "LEAST_CAUGHT", 0)  # This model's weights are random.
    done = run("fit-guard", saved(tmp_path, "mine.txt", CLEAN), "--url", qwen3.url)
    assert done.exit_code == 0 and "1 of them yours" in done.stderr, done.output
    result = qwen3.post("/v1/guard", text=CLEAN)
    assert (result["method"], result["warnings"]) == ("probe", [])

    (file,) = cache.glob("guard/*.toml")
    (served,) = qwen3.http.get("/v1/models").json()["data"]
    assert load_task(str(file)).probe.fit.fingerprint == served["fingerprint"]
    file.write_text(file.read_text()[:-2000])
    error = qwen3.refusal("/v1/guard", 500, text=CLEAN)
    assert error["code"] == "damaged_probe" and "scorer fit-guard" in error["message"]


def test_the_slopes_are_those_of_the_loss():
    import torch

    random, lengths = np.random.default_rng(0), (3, 12)

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    batch = [
        network.Example(normal(n, 5), (normal(n) > 0).astype("f"), normal(n) ** 2, fold)
        for fold, n in enumerate(lengths)
    ]
    arrays = normal(5, 12), normal(6), normal(2, 3), normal(2)
    inner, bias, output, offset = tensors = [torch.tensor(a, requires_grad=True) for a in arrays]
    for one in batch:
        states, learner = torch.tensor(one.states), 1 - one.fold
        means = torch.stack([states[: i + 1][-network.POOL :].mean(0) for i in range(len(states))])
        units = torch.relu(states @ inner[:, :6] + means @ inner[:, 6:] + bias).view(-1, 2, 3)
        torch.nn.functional.binary_cross_entropy_with_logits(
            units[:, learner] @ output[learner] + offset[learner],
            *map(torch.tensor, (one.labels, one.weights)),
            reduction="sum",
        ).backward()
    states = np.concatenate([one.states for one in batch])
    slopes = network._slopes(network.Networks(*arrays), states, batch)
    for slope, tensor in zip(slopes, tensors, strict=True):
        scaled = slope * network._BATCH_TEXTS * network._USUAL_TOKENS
        assert scaled == pytest.approx(tensor.grad.numpy(), abs=1e-4)
