"""A fingerprint follows the weights, and not the place or the way in which they are kept."""

import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from scorer.engine.fingerprint import weights_fingerprint
from tests.support.server import SMOL

# That worker has imported transformers' models already.
pytestmark = pytest.mark.xdist_group("engines")


@pytest.fixture
def model():
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    return GPT2LMHeadModel(GPT2Config(n_embd=64, n_layer=2, n_head=2))


def saved(model, folder, **options):
    model.save_pretrained(folder, **options)
    return weights_fingerprint(folder)


def test_a_copy_other_shards_and_a_trainers_files_change_nothing(model, tmp_path):
    first = saved(model, tmp_path / "first")
    copy = shutil.copytree(tmp_path / "first", tmp_path / "copy")
    (copy / "training_args.bin").write_bytes(b"settings")
    assert first == weights_fingerprint(copy) == saved(model, tmp_path / "s", max_shard_size="1MB")


def test_training_any_one_tensor_changes_it(model, tmp_path):
    seen = [saved(model, tmp_path)]
    for values in model.parameters():
        values.data += 1e-3
        seen.append(saved(model, tmp_path))
    assert len(set(seen)) == len(seen)


def test_pickled_weights_have_one_and_an_empty_folder_has_none(tmp_path):
    assert weights_fingerprint(tmp_path) is None
    (tmp_path / "pytorch_model.bin").write_bytes(b"one" * 9000)
    first = weights_fingerprint(tmp_path)
    (tmp_path / "pytorch_model.bin").write_bytes(b"two" * 9000)
    assert first and first != weights_fingerprint(tmp_path)


def test_the_service_shows_that_of_its_checkpoint(smol):
    (entry,) = smol.http.get("/v1/models").json()["data"]
    folder = Path(hf_hub_download(SMOL, "model.safetensors")).parent
    # Users have stored this value, so it must never change.
    assert entry["fingerprint"] == weights_fingerprint(folder) == "7870655185941647"
