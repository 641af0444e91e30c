"""The defaults for a GPU, worked out from plain numbers."""

from dataclasses import dataclass, replace

from scorer.errors import ScorerError

_MIB, _GIB = 2**20, 2**30
_CUDA_CONTEXT = _GIB // 2  # Taken before vLLM starts to count.
_VLLM_WORKSPACE = _GIB  # Activations and CUDA graphs, which come out of vLLM's share.
_VISION = 2 * _GIB  # An allowance for a tower's weights, and its activations on the largest image.
_MOST_SEQUENCES = 256
_SAFE_HYBRID_SEQUENCES = 32  # The cache for one default context already has that many blocks.


@dataclass(frozen=True)
class Shape:
    """What a model costs, in bytes. Zeros are unknown."""

    vocab_size: int
    is_hybrid: bool
    weights: int = 0
    token: int = 0  # Its keys and values.
    state: int = 0  # Of all the recurrent layers, for one sequence.

    def with_tower(self) -> "Shape":
        return replace(self, weights=self.weights + _VISION)


# The largest first. In bfloat16, without their vision towers.
DEFAULT_MODELS = {
    "Qwen/Qwen3.5-4B": Shape(248_320, True, 8090 * _MIB, 32 * 1024, 50 * _MIB),
    "Qwen/Qwen3.5-2B": Shape(248_320, True, 3600 * _MIB, 12 * 1024, 19 * _MIB),
    "Qwen/Qwen3.5-0.8B": Shape(248_320, True, 1440 * _MIB, 12 * 1024, 19 * _MIB),
}


@dataclass(frozen=True)
class GpuDefaults:
    pass_tokens: int
    max_num_seqs: int
    vllm_bytes: int  # For its weights, workspace and cache.
    tree_bytes: int
    reserved_bytes: int


def reserved_bytes(vocab_size: int, pass_tokens: int) -> int:
    """What must stay free. vLLM does not profile prompt logprobs, which hold the float32 logits of
    up to 1,024 tokens twice over; and a tree pass has activations of its own."""
    return 2 * min(pass_tokens, 1024) * vocab_size * 4 + _GIB // 4


def plan_memory(
    free: int, shape: Shape, pass_tokens: int | None = None, tree_pass: bool = True
) -> GpuDefaults:
    pass_tokens = pass_tokens or (2048 if free >= 20 * _GIB else 512)
    reserved = reserved_bytes(shape.vocab_size, pass_tokens)
    tree = min(free // 10, 8 * _GIB) if tree_pass else 0
    share = max(free - _CUDA_CONTEXT - reserved - tree, 0)
    sequences = _MOST_SEQUENCES
    if shape.is_hybrid:
        # vLLM refuses more sequences than it has blocks, and each holds a state and a copy.
        cache = share - _VLLM_WORKSPACE - shape.weights
        sequences = max(cache // (2 * shape.state), 1) if shape.state else _SAFE_HYBRID_SEQUENCES
    return GpuDefaults(
        pass_tokens, min(sequences, _MOST_SEQUENCES, pass_tokens), share, tree, reserved
    )


def fits(free: int, shape: Shape, context: int) -> bool:
    """Whether it leaves vLLM's cache room for one context and a few states."""
    needed = shape.weights + _VLLM_WORKSPACE + context * shape.token + 4 * shape.state
    return plan_memory(free, shape).vllm_bytes >= needed


def model_for_gpu(free: int, context: int) -> str:
    for name, shape in DEFAULT_MODELS.items():
        if fits(free, shape, context):
            return name
    raise ScorerError(
        f"The GPU has {free / _GIB:.1f} GiB free, which is too little for {name} with {context:,} "
        "tokens of context. Free some memory, choose a smaller --model or --max-model-len, or use "
        "the CPU: `make serve ENGINE=cpu`."
    )
