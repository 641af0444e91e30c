"""Scoring by ONNX Runtime in float32, with the sharing of prefixes that transformers gets."""

import warnings
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import torch
from transformers import DynamicCache

from tests.bench.shared_prefix import SharedPrefix


class Step(torch.nn.Module):
    """The model, on plain tensors. One text's keys and values serve every row of the batch."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, positions, mask, read, past):
        cache, own = DynamicCache(), ids.shape[1]
        for layer in range(len(past) // 2):
            pair = (each.expand(ids.shape[0], -1, -1, -1) for each in past[2 * layer :][:2])
            cache.update(*pair, layer)
        hidden = self.model.base_model(ids, mask, positions, cache).last_hidden_state
        logits = self.model.get_output_embeddings()(hidden.index_select(1, read))
        added = (
            each[:1, :, -own:] for layer in cache.layers for each in (layer.keys, layer.values)
        )
        return logits, *added


class OnnxRuntime(SharedPrefix):
    def __init__(self, model):
        super().__init__(model)
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Between runs.
        with torch.no_grad(), warnings.catch_warnings(action="ignore"), TemporaryDirectory() as tmp:
            layers = model(torch.ones(1, 3, dtype=torch.long)).past_key_values.layers
            past = [each for layer in layers for each in (layer.keys, layer.values)]
            self._axes = {"ids": [0, 1], "positions": [1], "mask": [2, 3], "read": [0]}
            self._axes |= {f"past{n}": [2] for n in range(len(past))}
            torch.onnx.export(
                Step(model).eval(),
                (*map(torch.from_numpy, _inputs([[1] * 4] * 2, 3, 2)), past),
                file := f"{tmp}/step.onnx",
                input_names=list(self._axes),
                dynamic_axes=self._axes,
                dynamo=False,
            )
            self._session = onnxruntime.InferenceSession(file, options)
        self._empty = [each[:, :, :0].numpy() for each in past]

    def run(self, rows, cache, keep):
        cache = cache or self._empty
        given = *_inputs(rows, cache[0].shape[2], keep), *cache
        logits, *added = self._session.run(None, dict(zip(self._axes, given, strict=True)))
        joined = [np.concatenate(pair, 2) for pair in zip(cache, added, strict=True)]
        return torch.from_numpy(logits).log_softmax(-1), joined

    def repeated(self, cache, times):
        return cache


def _inputs(rows, before, keep):
    ids = np.array(rows)
    positions = before + np.arange(ids.shape[1])[None]
    mask = np.where(np.arange(before + ids.shape[1]) <= positions.T, 0, -np.inf)
    return ids, positions, mask.astype(np.float32)[None, None], positions[0, -keep:] - before
