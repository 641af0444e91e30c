"""Decides at start-up whether the tree pass may serve this model, and opens it."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from scorer.engine.tree.messages import (
    KERNELS,
    MASK_CHECK_CONVOLUTION,
    Opened,
    Opening,
    Pass,
    PassResult,
)
from scorer.engine.tree.scheduler import RunPass, TreeScheduler
from scorer.engine.tree.self_test import SelfTestFailed, check_logprobs, check_masks
from scorer.engine.vllm.connection import Connection, WorkerFailed
from scorer.engine.vllm.gpu_defaults import reserved_bytes
from scorer.engine.vllm.portable import PortablePath
from scorer.settings import Settings

log = logging.getLogger(__name__)

_RESULT = msgspec.msgpack.Decoder(PassResult)


class TreePassRefused(Exception):
    """Says why the portable path must serve alone. If `faulty`, the two paths disagreed."""

    def __init__(self, reason: str, faulty: bool = False) -> None:
        super().__init__(reason)
        self.faulty = faulty


@dataclass(frozen=True)
class TreePass:
    scheduler: TreeScheduler
    opened: Opened

    def __str__(self) -> str:
        kinds = ", ".join(f"{count} of {kind}" for kind, count in self.opened.kinds.items())
        kernels = f". Kernels: {', '.join(self.opened.kernels)}" if self.opened.kernels else ""
        return f"for up to {self.scheduler.max_slots:,} tokens a request. Layers: {kinds}{kernels}"


async def open_tree_pass(
    connection: Connection, portable: PortablePath, settings: Settings
) -> TreePass:
    config = connection.llm.vllm_config
    if obstacle := _obstacle(config, settings):
        raise TreePassRefused(obstacle)
    model, pass_tokens = config.model_config, config.scheduler_config.max_num_batched_tokens
    opening = Opening(
        settings.tree_cache_tokens or max(2 * model.max_model_len, 16 * pass_tokens),
        pass_tokens,
        reserved_bytes(model.get_vocab_size(), pass_tokens),
    )
    try:
        opened = await _open(connection, portable, opening)
    except Exception as error:
        await connection.call_worker("close_tree_pass")
        if isinstance(error, SelfTestFailed):
            raise TreePassRefused(f"its self-test failed: {error}", faulty=True) from error
        raise TreePassRefused(str(error)) from error
    for kernel, reason in opened.rejected.items():
        log.warning("Not using %s, so passes are slower but still exact: %s", kernel, reason)
    run_pass = _passes(connection, "run_tree_pass")
    on_gpu = config.device_config.device_type != "cpu"
    scheduler = TreeScheduler(
        run_pass, opened.stores, pass_tokens, portable.policy, look_ahead=on_gpu
    )
    return TreePass(scheduler, opened)


async def _open(connection: Connection, portable: PortablePath, opening: Opening) -> Opened:
    reply = await connection.call_worker("open_tree_pass", msgspec.msgpack.encode(opening))
    opened = msgspec.msgpack.decode(reply, type=Opened)
    try:
        if (slots := opened.stores.slots) < 2 * opening.pass_tokens:
            raise TreePassRefused(f"its cache would hold {slots} tokens, under two passes")
        await _self_test(connection, portable, opened)
    except (TreePassRefused, SelfTestFailed, WorkerFailed) as error:
        if not opened.kernels:
            raise
        await connection.call_worker("close_tree_pass")
        opened = await _open(connection, portable, msgspec.structs.replace(opening, tuned=False))
        opened.rejected = {KERNELS: str(error)}
    return opened


def _obstacle(config: Any, settings: Settings) -> str | None:
    """What rules it out whatever the layers are. The worker looks at those."""
    obstacles = {
        "--no-tree-pass is set": settings.no_tree_pass,
        "the model is spread over several workers": config.parallel_config.world_size_across_dp > 1,
        "the KV cache is quantised": config.cache_config.cache_dtype != "auto",
        "LoRA is on": config.lora_config,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def _passes(connection: Connection, method: str, *arguments: object) -> RunPass:
    async def run(batch: Pass) -> PassResult:
        encoded = msgspec.msgpack.encode(batch)
        return _RESULT.decode(await connection.call_worker(method, encoded, *arguments))

    return run


async def _self_test(connection: Connection, portable: PortablePath, opened: Opened) -> None:
    config = connection.llm.vllm_config
    model, stores = config.model_config, opened.stores
    for window in opened.windows:
        see = _passes(connection, "check_attention_mask", window)
        await check_masks(see, stores, model.max_model_len, window)
    if stores.states:
        see = _passes(connection, "check_recurrence_mask")
        await check_masks(see, stores, model.max_model_len, None, MASK_CHECK_CONVOLUTION)
    # The model itself crosses every window that costs no more than a pass.
    affordable = config.scheduler_config.max_num_batched_tokens
    compare = partial(
        check_logprobs,
        _passes(connection, "run_tree_pass"),
        stores,
        portable.read,
        least_tokens=8 + max((w for w in opened.windows if w and w <= affordable), default=16),
        max_tokens=model.max_model_len,
        vocab_size=model.get_vocab_size(),
        dtype=connection.dtype,
    )
    try:
        await compare()
    except SelfTestFailed as failure:
        # Either path may be at fault. vLLM without its cache is a third opinion.
        connection.reads_cache = False
        try:
            await compare()
        except SelfTestFailed:
            connection.reads_cache = True
            raise
        log.warning("vLLM's prefix cache is off, since it changed vLLM's result: %s", failure)
