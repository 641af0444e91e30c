"""Tells one checkpoint's weights from another's, by a hash of samples from every tensor.

Users store fingerprints, so what is sampled and how it is hashed must never change.
"""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_SAMPLES, _SAMPLE_BYTES = 4096, 4096  # 16 MiB in all, and at least one sample of each tensor.
# The first that a folder has. Others beside it hold the same weights, or a trainer's state.
_WEIGHT_FILES = ("model*.safetensors", "*.safetensors", "pytorch_model*.bin", "model*.pt", "*.gguf")


class _Tensor(NamedTuple):
    description: str
    path: Path
    start: int
    size: int


def weights_fingerprint(folder: Path) -> str | None:
    """None if the folder holds no weights. For safetensors, the sharding makes no difference."""
    tensors = sorted(tensor for path in _weight_files(folder) for tensor in _tensors_in(path))
    if not tensors:
        return None
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.description.encode())
        for sample in _samples(tensor, max(_SAMPLES // len(tensors), 1)):
            digest.update(sample)
    return digest.hexdigest()[:16]


def _weight_files(folder: Path) -> list[Path]:
    found = next(filter(None, (list(folder.glob(pattern)) for pattern in _WEIGHT_FILES)), [])
    index = folder / "model.safetensors.index.json"
    if not index.exists():
        return found
    listed = set(json.loads(index.read_bytes())["weight_map"].values())
    return [path for path in found if path.name in listed] or found


def _tensors_in(path: Path) -> Iterator[_Tensor]:
    """A file in another format than safetensors counts as one tensor."""
    if path.suffix != ".safetensors":
        yield _Tensor(path.name, path, 0, path.stat().st_size)
        return
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        description = f"{name} {entry['dtype']} {entry['shape']}"
        yield _Tensor(description, path, data_start + start, end - start)


def _samples(tensor: _Tensor, count: int) -> Iterator[bytes]:
    """Spread evenly from its first byte to its last, so a small tensor is read whole."""
    size = min(_SAMPLE_BYTES, tensor.size)
    offsets = {(tensor.size - size) * index // max(count - 1, 1) for index in range(count)}
    with tensor.path.open("rb", buffering=0) as file:
        for offset in sorted(offsets):
            file.seek(tensor.start + offset)
            yield file.read(size)
