"""Scoring by OpenVINO in float32, with the same sharing of prefixes as transformers gets."""

import sys
import warnings

import numpy as np
import torch
from transformers import DynamicCache

from tests.bench.shared_prefix import SharedPrefix

sys.modules["openvino_telemetry"] = None  # It reports usage wherever it can import this.

import openvino  # noqa: E402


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
        added = (each[:1, :, -own:] for layer in cache.layers for each in (layer.keys, layer.values))
        return logits, *added


class OpenVino(SharedPrefix):
    def __init__(self, model):
        super().__init__(model)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            layers = model(torch.ones(1, 3, dtype=torch.long)).past_key_values.layers
            past = [each for layer in layers for each in (layer.keys, layer.values)]
            sample = (*map(torch.from_numpy, _inputs([[1] * 4] * 2, 3, 2)), past)
            shapes = [[-1, -1], [1, -1], [1, 1, -1, -1], [-1]]
            shapes += [[1, each.shape[1], -1, each.shape[3]] for each in past]
            graph = openvino.convert_model(Step(model), example_input=sample, input=shapes)
        self._empty = [each[:, :, :0].numpy() for each in past]
        options = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        options |= {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "ENABLE_HYPER_THREADING": True}
        self._request = openvino.compile_model(graph, "CPU", options).create_infer_request()

    def run(self, rows, cache, keep):
        cache = cache or self._empty
        given = [*_inputs(rows, cache[0].shape[2], keep), *cache]
        logits, *added = self._request.infer(given, share_inputs=True, share_outputs=True).values()
        joined = [np.concatenate(pair, 2) for pair in zip(cache, added, strict=True)]
        return torch.from_numpy(logits).log_softmax(-1), joined

    def repeated(self, cache, times):
        return cache


def _inputs(rows, before, keep):
    ids = np.array(rows)
    positions = before + np.arange(ids.shape[1])[None]
    mask = np.where(np.arange(before + ids.shape[1]) <= positions.T, 0, -np.inf)
    return ids, positions, mask.astype(np.float32)[None, None], positions[0, -keep:] - before
