"""Picks the kernels that may serve: those that compile here, and agree with the plain path.

The model runs a few passes in plain torch. Each kernel is given what its plain twin is given, and
keeps stores of its own, so a mismatch names the kernel that is at fault.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from scorer.engine.forward.forward import Forward, Kernel
from scorer.engine.forward.kernels.attention import AttentionKernel
from scorer.engine.forward.kernels.gated_delta import GatedDeltaKernel
from scorer.engine.forward.layers import AttentionLayer, GatedDelta, Layer, PlainPlan
from scorer.engine.forward.mismatch import compare, first_line
from scorer.engine.forward.model import MethodPatch, Model, patch_methods
from scorer.engine.forward.upload import Uploader
from scorer.engine.tree.messages import Stores
from scorer.engine.tree.self_test import sample_passes

_PASS_TOKENS = 96


def checked_kernels(model: Model, upload: Uploader) -> tuple[Forward, dict[str, str]]:
    """The forward pass with the kernels that passed, and the reason for each that did not."""
    layers, fusions = [each.layer for each in model.mixers], model.fusions()
    kernels: dict[Layer, Kernel] = {}
    kinds: dict[type, Any] = {AttentionLayer: AttentionKernel, GatedDelta: GatedDeltaKernel}
    for kind, kernel in kinds.items():
        if taken := [layer for layer in layers if type(layer) is kind]:
            kernels |= dict.fromkeys(taken, kernel(taken, model.like.dtype))
    has_states = any(layer.costs(model.like.dtype).states for layer in layers)
    stores = Stores(8 * _PASS_TOKENS, 3 * has_states, 2 * _PASS_TOKENS * has_states)
    twins = _plain_twins(layers, stores, model.like)
    rejected: dict[str, str] = {}

    def both(
        name: str, fused: Callable[..., Any], plain: Callable[..., Any], *given: Any, **named: Any
    ) -> Any:
        # The plain one goes second, since it may work in place.
        got = _attempt(rejected, name, fused, *given, **named)
        expected = plain(*given, **named)
        _attempt(rejected, name, compare, got, expected, model.like.dtype)
        return expected

    tuned = Forward(model, kernels, fusions)
    for batch in sample_passes(stores, _PASS_TOKENS, model.max_tokens, model.vocab_size):
        plan, tables = PlainPlan(batch, model.like), upload(tuned.tables(batch))
        methods: list[MethodPatch] = []
        for each in model.mixers:
            mix: Callable[..., Any] = partial(twins[each.layer].plain, plan)
            if kernel := kernels.get(each.layer):
                mix = partial(both, kernel.name, partial(kernel, each.layer, tables), mix)
            methods.append((each.module, each.method, partial(each.replacement, mix)))
        methods += [
            (f.module, "forward", partial(both, f.kernel, f.forward, f.module.forward))
            for f in fusions
        ]
        with torch.inference_mode(), patch_methods(methods):
            model.forward(tables["tokens"], tables["positions"], batch)
    kernels = {layer: kernel for layer, kernel in kernels.items() if kernel.name not in rejected}
    return Forward(model, kernels, [f for f in fusions if f.kernel not in rejected]), rejected


def _plain_twins(layers: list[Layer], stores: Stores, like: Any) -> dict[Layer, Layer]:
    """Gives the layers small stores, and makes a copy of each with a store of its own."""
    twins: dict[Any, Any] = {}
    for layer in layers:
        twin = twins[layer] = copy.copy(layer)
        if isinstance(twin, AttentionLayer):
            twin.shares = twins.get(twin.shares)
        layer.allocate(stores, like)
        twin.allocate(stores, like)
    return twins


def _attempt(
    rejected: dict[str, str], name: str, work: Callable[..., Any], *given: Any, **named: Any
) -> Any:
    if name not in rejected:
        try:
            return work(*given, **named)
        except Exception as error:
            rejected[name] = first_line(error)
    return None
