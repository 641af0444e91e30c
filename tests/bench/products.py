"""A request's matrix products and nothing else, by the kernels that vLLM uses."""

from collections import defaultdict
from functools import partial

import torch

# vLLM joins the products that share an input.
JOINED = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}


class Products:
    def __init__(self, model):
        joined = defaultdict(list)
        for name, module in model.base_model.named_modules():
            if isinstance(module, torch.nn.Linear):
                parent, _, own = name.rpartition(".")
                joined[parent, JOINED.get(own, own)].append(module.weight.data)
        self._body = [_product(torch.cat(weights)) for weights in joined.values()]
        self._head = _product(model.get_output_embeddings().weight.data)
        self._pass_tokens = 512 if model.device.type == "cpu" else 2048
        self._inputs = {}
        self._like = model.get_output_embeddings().weight.data

    def __call__(self, computed, read):
        """For passes of `computed` rows in all, of which `read` go through the output layer."""
        sizes = [
            min(self._pass_tokens, computed - n) for n in range(0, computed, self._pass_tokens)
        ]
        steps = [(rows, product) for rows in sizes for product in self._body]
        for rows, (width, multiply) in [*steps, (read, self._head)]:
            if (rows, width) not in self._inputs:
                self._inputs[rows, width] = self._like.new_ones(rows, width)
            result = multiply(self._inputs[rows, width])
        return result[0, 0].item()


def _product(weight):
    if not weight.is_cpu:
        return weight.shape[1], partial(torch.nn.functional.linear, weight=weight)
    from vllm import _custom_ops
    from vllm.platforms import current_platform

    current_platform.import_kernels()
    packed = _custom_ops.create_onednn_mm(weight.t(), 32)
    return weight.shape[1], partial(_custom_ops.onednn_mm, packed, bias=None)
