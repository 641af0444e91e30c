"""Starts vLLM, warms it up, and explains a start that fails."""

import importlib.util
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from scorer.engine.vllm.log import VllmLog
from scorer.engine.vllm.parsers import tool_parser_class
from scorer.errors import ScorerError
from scorer.runtime.parent_watch import owner_environment
from scorer.settings import Settings

if TYPE_CHECKING:
    from scorer.engine.vllm.connection import Connection
    from scorer.engine.vllm.engine import VllmEngine
    from scorer.engine.vllm.portable import PortablePath

log = logging.getLogger(__name__)

_MULTI_NODE_FLAGS = ("--nnodes", "--distributed-executor-backend", "--data-parallel-address")


async def launch(settings: Settings) -> "VllmEngine":
    if importlib.util.find_spec("vllm") is None:
        raise ScorerError(
            "vLLM is not installed. Run `make install` in scorer's checkout, or install scorer "
            "with its `gpu` or `cpu` extra as the README shows."
        )
    set_environment(settings)
    vllm_log = VllmLog(settings.verbose)
    try:
        with vllm_log.capturing():
            connection = _start(settings)
        if not settings.verbose:  # The front end's errors only repeat the engine's, at length.
            logging.getLogger("vllm").setLevel(logging.CRITICAL)
        try:
            with _step("Warming up"):
                return await _prepare(connection, settings, vllm_log)
        except BaseException:
            connection.close()
            raise
    except Exception as error:
        if settings.verbose or (isinstance(error, ScorerError) and error.code is None):
            raise
        raise _explain(vllm_log.first_error() or str(error)) from error


def set_environment(settings: Settings) -> None:
    """vLLM reads these as it is imported, which is why this module imports it late."""
    defaults = {
        "VLLM_NO_USAGE_STATS": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "VLLM_LOGGING_LEVEL": "INFO" if settings.verbose else "ERROR",
        "VLLM_LOGGING_STREAM": "ext://sys.stderr",
        "VLLM_USE_FLASHINFER_SAMPLER": "0",  # It would need nvcc, and scoring does not sample.
        "VLLM_CPU_INT4_W4A8": "0",  # With AMX it would round activations to 8 bits.
        "TOKENIZERS_PARALLELISM": "false",  # Its threads would fight the model for the cores.
        # oneDNN keeps 300 KiB of CPU code for each layer shape and pass size. At its default of
        # 1,024 of those, memory creeps up for many minutes. Making a pass's anew takes 4 ms.
        "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "256",
    }
    if not any(flag.replace("_", "-").startswith(_MULTI_NODE_FLAGS) for flag in settings.vllm_args):
        defaults |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    if len(settings.api_key) > 1 or settings.api_key_file:
        # Grammars would share their compiled rules, and a fast reply tell of another key's schema.
        defaults["VLLM_XGRAMMAR_CACHE_MB"] = "0"
    os.environ.update({**defaults, **os.environ, **owner_environment()})


def _start(settings: Settings) -> "Connection":
    with _step("Importing vLLM"):
        from vllm.v1.engine.async_llm import AsyncLLM

        from scorer.engine.vllm import engine_args
        from scorer.engine.vllm.connection import Connection

    if settings.tool_call_parser:
        tool_parser_class(settings.tool_call_parser)  # A wrong name fails before the model loads.
    model = engine_args.default_model(settings)
    with _step(f"Reading the configuration of {model}"):
        _check_model_exists(model)
        args = engine_args.engine_arguments(model, settings)
        config = engine_args.engine_config(args)
    dtype = str(config.model_config.dtype).removeprefix("torch.")
    with _step(
        f"Loading the weights on the {config.device_config.device_type.upper()} in {dtype}, for "
        f"{config.model_config.max_model_len:,} tokens of context (the first start downloads them)"
    ):
        llm = AsyncLLM.from_vllm_config(config, disable_log_stats=args.disable_log_stats)
        return Connection(llm, min(settings.stall_timeout, settings.request_timeout))


def _check_model_exists(model: str) -> None:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if os.path.exists(model) or "://" in model:  # noqa: PTH110 - Path raises on odd names.
        return
    try:
        if not isinstance(try_to_load_from_cache(model, "config.json"), str):
            hf_hub_download(model, "config.json")
    except Exception as error:
        raise ScorerError(
            f"Cannot find the model {model!r}: it is not a folder, and Hugging Face did not serve "
            f"it ({type(error).__name__}). Check the name and the network; for a gated model, "
            "set HF_TOKEN."
        ) from error


async def _prepare(connection: "Connection", settings: Settings, vllm_log: VllmLog) -> "VllmEngine":
    from scorer.engine.vllm.engine import VllmEngine
    from scorer.engine.vllm.sampler_check import check_sampler
    from scorer.engine.vllm.tree_setup import TreePass, TreePassRefused, open_tree_pass

    portable = _portable_path(connection, await connection.call_worker("prepare_for_scoring"))
    await check_sampler(connection)
    tree: TreePass | TreePassRefused
    try:
        tree = await open_tree_pass(connection, portable, settings)
    except TreePassRefused as refusal:
        tree = refusal
    engine = VllmEngine(connection, portable, tree, settings, vllm_log)
    log.info("Scoring by %s", engine.path_taken)
    return engine


def _portable_path(connection: "Connection", cache_groups: int) -> "PortablePath":
    from scorer.engine.vllm.portable import PortablePath
    from scorer.engine.vllm.portable_hybrid import HybridPortablePath

    config = connection.llm.vllm_config
    cache, pass_tokens = config.cache_config, config.scheduler_config.max_num_batched_tokens
    unit = (cache.prefix_match_unit or cache.block_size) if cache.enable_prefix_caching else None
    if unit == 1:
        return HybridPortablePath(
            connection, pass_tokens, cache.num_gpu_blocks, cache.block_size, cache_groups
        )
    return PortablePath(connection, unit, pass_tokens)


def _explain(cause: str) -> ScorerError:
    remedy = "Run again with --verbose for vLLM's log."
    if "max_num_seqs" in cause:
        remedy = "Give a lower --max-num-seqs."
    elif "memory" in cause.lower():
        remedy = (
            "Free some memory, or try a smaller --model, a lower --max-model-len or, if the model "
            "can see, --language-model-only."
        )
    elif "visual." in cause or "vision_model." in cause:
        remedy = "The checkpoint may lack its vision tower. Pass --language-model-only."
    elif "nvcc" in cause or "ninja" in cause:
        remedy = (
            "A kernel needs CUDA's compiler. Install the CUDA toolkit and ninja, or avoid it with "
            "--attention-backend TRITON_ATTN --moe-backend triton."
        )
    elif "instantiate the backend tokenizer" in cause:  # vLLM goes on after a failed download.
        remedy = (
            "The tokenizer's files may be missing or may not have downloaded. Check the network "
            "and any Hugging Face mirror, or give --model a folder that holds the whole model."
        )
    elif "NUMA nodes" in cause:
        remedy = "Give each worker its cores, as in VLLM_CPU_OMP_THREADS_BIND='0-3|4-7'."
    return ScorerError(f"The model did not start. {' '.join(cause.split())[:600]}\n{remedy}")


@contextmanager
def _step(activity: str) -> Iterator[None]:
    log.info("%s", activity)
    started, done = time.monotonic(), threading.Event()

    def reassure() -> None:
        while not done.wait(20):
            log.info("  still working (%.0f s)", time.monotonic() - started)

    threading.Thread(target=reassure, daemon=True).start()
    try:
        yield
    finally:
        done.set()
