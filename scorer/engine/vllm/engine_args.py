"""vLLM's settings for this machine, where the user gave none."""

import os
from typing import Any

from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.platforms import current_platform
from vllm.transformers_utils.processor import cached_processor_from_config
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.utils.cpu_resource_utils import get_allowed_cpu_list, get_memory_node_info
from vllm.utils.flashinfer import has_flashinfer
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from scorer.engine.vllm import gpu_defaults, nvidia, vision
from scorer.errors import ScorerError
from scorer.settings import Settings
from scorer.text.images import TILE_PIXELS

CPU_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_LONGEST_DEFAULT_CONTEXT = 32768
_GIB = 2**30
_ASSUMED_CARD = (23 * _GIB, 24 * _GIB)  # Free and total, for a device that does not say.


def default_model(settings: Settings) -> str:
    """Also checks that vLLM can start here, before anything is downloaded."""
    if not current_platform.device_type:
        raise ScorerError(
            "The installed vLLM is built for a GPU and finds none. Check `nvidia-smi`, or "
            "install the CPU build: `make install ENGINE=cpu`."
        )
    if current_platform.is_cuda():
        nvidia.check_machine()
    if settings.model or current_platform.is_cpu():
        return settings.model or CPU_MODEL
    if current_platform.is_cuda() and (memory := nvidia.gpu_memory(1)):
        return gpu_defaults.model_for_gpu(
            memory[0], settings.max_model_len or _LONGEST_DEFAULT_CONTEXT
        )
    return next(iter(gpu_defaults.DEFAULT_MODELS))


def engine_arguments(model: str, settings: Settings) -> Any:
    args, given = _parse(settings.vllm_args)
    args.model = model
    args.worker_extension_cls = "scorer.engine.vllm.worker.extension.ScorerWorker"
    args.max_logprobs = max(args.max_logprobs, 128)
    _refuse_inexact(args)

    def default(name: str, value: object) -> None:
        if name not in given:
            setattr(args, name, value)

    default("served_model_name", [model])
    default("enable_prefix_caching", True)
    default("scheduling_policy", "priority")  # For `Sampling.low_priority`.
    args.dtype = settings.dtype or "auto"
    args.max_model_len = settings.max_model_len
    shape = args.create_model_config()
    args.max_model_len = settings.max_model_len or min(
        shape.max_model_len, _LONGEST_DEFAULT_CONTEXT
    )
    default("language_model_only", not (_can_see(shape) and _has_room_to_see(args)))
    if not args.language_model_only:
        default("limit_mm_per_prompt", {"video": 0})
        default("mm_processor_cache_gb", 0)  # It would hold pixels; embeddings are cached anyway.
        default("skip_mm_profiling", current_platform.is_cpu())
        if vision.FAMILIES.get(shape.architecture) is vision.Qwen3:  # What vLLM makes room for.
            default("mm_processor_kwargs", {"max_pixels": settings.max_image_tiles * TILE_PIXELS})
    if shape.is_hybrid and args.enable_prefix_caching:
        default("prefix_match_unit", 1)

    if shape.is_hybrid and args.dtype in ("float32", "float"):
        raise ScorerError("vLLM cannot run a hybrid model in float32. Leave out --dtype.")
    pass_tokens = args.max_num_batched_tokens or settings.pass_tokens
    for name, value in (_for_cpu if current_platform.is_cpu() else _for_gpu)(
        args, shape, settings, pass_tokens
    ).items():
        default(name, value)
    if current_platform.is_cpu():
        default("enforce_eager", "compilation_config" not in given)
    if not shape.quantization and isinstance(args.hf_overrides, dict):
        args.hf_overrides = {"head_dtype": "float32", **args.hf_overrides}  # No false ties.
    return args


def _can_see(shape: Any) -> bool:
    if shape.architecture not in vision.FAMILIES:
        return False
    try:
        return hasattr(cached_processor_from_config(shape), "image_processor")
    except (OSError, ValueError, TypeError):  # A model that was tuned on text often lacks one.
        return False


def _has_room_to_see(args: Any) -> bool:
    """A default model is chosen for its text, and sees only if the card has room to spare."""
    memory = nvidia.gpu_memory(_workers(args)) if current_platform.is_cuda() else None
    if not (memory and (known := gpu_defaults.DEFAULT_MODELS.get(args.model))):
        return True
    return gpu_defaults.fits(memory[0], known.with_tower(), args.max_model_len)


def _workers(args: Any) -> int:
    return int(args.tensor_parallel_size * args.pipeline_parallel_size * args.data_parallel_size)


def _for_cpu(args: Any, shape: Any, settings: Settings, pass_tokens: int | None) -> dict[str, Any]:
    # These have no float32 kernels on a CPU. Elsewhere float32 is the exact choice.
    needs_bfloat16 = shape.is_hybrid or shape.quantization
    args.dtype = settings.dtype or ("bfloat16" if needs_bfloat16 else "float32")
    os.environ.setdefault("VLLM_CPU_NUM_OF_RESERVED_CPU", "0")
    defaults = {
        "max_num_batched_tokens": pass_tokens or 512,
        "max_num_seqs": min(pass_tokens or 512, 256),
        "kv_cache_memory_bytes": _cpu_cache_bytes(shape, args),
    }
    if not shape.is_hybrid:
        defaults["block_size"] = 32
    if _workers(args) == 1:
        # By name, vLLM would swap it for one with a further process, which spins on a core.
        defaults["distributed_executor_backend"] = UniProcExecutor
    return defaults


def _for_gpu(args: Any, shape: Any, settings: Settings, pass_tokens: int | None) -> dict[str, Any]:
    if args.dtype in ("float32", "float"):  # Or kernels would round it to TF32's 10 bits.
        os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
        os.environ.setdefault("TRITON_F32_DEFAULT", "ieee")
    memory = nvidia.gpu_memory(_workers(args)) if current_platform.is_cuda() else None
    free, total = memory or _ASSUMED_CARD
    known = gpu_defaults.DEFAULT_MODELS.get(args.model) if memory else None
    plan = gpu_defaults.plan_memory(
        free,
        (known and (known if args.language_model_only else known.with_tower()))
        or gpu_defaults.Shape(shape.get_vocab_size(), shape.is_hybrid),
        pass_tokens,
        tree_pass=_workers(args) == 1 and not settings.no_tree_pass,
    )
    defaults: dict[str, Any] = {
        "max_num_batched_tokens": plan.pass_tokens,
        "max_num_seqs": plan.max_num_seqs,
        "gpu_memory_utilization": max(round(plan.vllm_bytes / total, 3), 0.01),
    }
    if current_platform.is_cuda():
        # FlashInfer compiles its kernels with nvcc at start-up, and a driver alone has none.
        # vLLM looks for nvcc before it takes FlashInfer for experts, but not for these two.
        defaults["gdn_prefill_backend"] = "triton"
        blackwell = any(map(current_platform.is_device_capability_family, (100, 120)))
        if blackwell and not has_flashinfer() and args.attention_config.backend is None:
            defaults["attention_backend"] = "TRITON_ATTN"
    return defaults


def _parse(flags: tuple[str, ...]) -> tuple[Any, set[str]]:
    """vLLM's arguments, and the names of those that the user set."""
    if not flags:
        return AsyncEngineArgs(), set()

    def refuse(message: str) -> None:
        raise ScorerError(f"Bad flag: {message}. See `scorer serve --help`.")

    parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser(allow_abbrev=False))
    parser.error = refuse
    args = AsyncEngineArgs.from_cli_args(parser.parse_args(list(flags)))
    spelled = {flag.partition("=")[0].partition(".")[0].replace("_", "-") for flag in flags}
    return args, {action.dest for action in parser._actions if spelled & {*action.option_strings}}


def _refuse_inexact(args: Any) -> None:
    speculating = args.speculative_config or any(
        getattr(args, name, None) for name in ("spec_method", "spec_model", "spec_tokens")
    )
    for flag, is_set in {
        "Speculative decoding": speculating,
        "--logprobs-mode": args.logprobs_mode != "raw_logprobs",
        "--kv-sharing-fast-prefill": args.kv_sharing_fast_prefill,
    }.items():
        if is_set:
            raise ScorerError(f"{flag} can make vLLM report wrong logprobs. Start without it.")


def _cpu_cache_bytes(shape: Any, args: Any) -> int:
    """Room for two full contexts if memory allows, and for one at least."""
    item = 4 if args.dtype in ("float32", "float") else 2
    layers, hidden = shape.get_total_num_hidden_layers(), shape.get_hidden_size()
    context = (
        args.max_model_len
        * layers
        * 2
        * shape.get_total_num_kv_heads()
        * shape.get_head_size()
        * item
    )
    # A low estimate: it only has to catch the hopeless cases before the kernel kills them.
    weights = (
        0 if shape.quantization else (8 * layers * hidden + shape.get_vocab_size()) * hidden * item
    )
    free = get_memory_node_info(get_allowed_cpu_list()[0].numa_node).available_memory
    least = args.kv_cache_memory_bytes or int(1.05 * context)
    if weights + least > free:
        raise ScorerError(
            f"Not enough memory: {args.model} needs over {(weights + least) / _GIB:.1f} GiB in "
            f"{args.dtype} with its cache for {args.max_model_len:,} tokens, and "
            f"{free / _GIB:.1f} GiB "
            "is free. Try a smaller --model, a lower --max-model-len or --dtype bfloat16."
        )
    return int(max(least, min(max(2 * context, _GIB // 2), (free - weights) // 5)))


def engine_config(args: Any) -> Any:
    config = args.create_engine_config()
    if args.distributed_executor_backend is UniProcExecutor:
        # vLLM spawns on a CPU to set up OpenMP for worker processes, and here there are none.
        # Forking, as it does on a GPU, spares the engine from importing vLLM all over again.
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"
    return config
