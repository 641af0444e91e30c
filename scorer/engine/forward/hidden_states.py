"""Reads hidden states during a pass, and ends the pass at the deepest layer that it needs."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from scorer.engine.forward.upload import Tables, Uploaded
from scorer.engine.tree.messages import Pass


class _DeepEnough(Exception):
    pass


def hidden_state_tables(batch: Pass) -> Tables:
    maps = (np.frombuffer(bytearray(each), np.float32) for each in batch.weights)
    return {f"map {number}": each for number, each in enumerate(maps)}


def run_with_hidden_states(
    forward: Callable[[], Any], layers: list[Any], batch: Pass, tables: Uploaded
) -> tuple[Any, list[bytes]]:
    """The final hidden states, unless the pass stopped early, and those that were asked for."""
    streams: dict[int, Any] = {}

    def record(depth: int, _: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        # A layer's first part, as a rule its norm, is handed the residual stream. vLLM's fused
        # norms get it in two parts, which they add.
        if depth not in streams:
            streams[depth] = sum(
                part.float().reshape(len(batch.tokens), -1)
                for part in ([named["hidden_states"]] if "hidden_states" in named else arguments)
                if torch.is_tensor(part) and part.is_floating_point()
            )
        if depth == batch.depth:
            raise _DeepEnough

    final = None
    with ExitStack() as hooks, suppress(_DeepEnough):
        for depth in filter(
            None, {batch.depth, *(wanted.layer for wanted in batch.state_requests)}
        ):
            for part in layers[depth].children() if depth < len(layers) else ():
                hook = part.register_forward_pre_hook(partial(record, depth), with_kwargs=True)
                hooks.enter_context(hook)
        final = streams[len(layers)] = forward()

    values = []
    for wanted in batch.state_requests:
        states = streams[wanted.layer][wanted.start : wanted.stop].float()
        states = states * (states.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        if wanted.summed:
            states = states.sum(0, keepdim=True)
        if wanted.weights is not None:
            states = states @ tables[f"map {wanted.weights}"].view(-1, states.shape[1]).T
        values.append(states)
    return final, [each.cpu().numpy().tobytes() for each in values]
