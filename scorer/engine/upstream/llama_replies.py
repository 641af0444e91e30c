"""What scorer reads in llama-server's replies."""

import math

from msgspec import Struct, field

SMALLEST = 1e-37  # The server takes logs of float32 probabilities, which lose digits below this.


class Sampled(Struct):
    id: int
    logprob: float | None = None
    prob: float = 0.0
    top_logprobs: "list[Sampled]" = []
    top_probs: "list[Sampled]" = []

    @property
    def raw(self) -> float:
        """The logprob, or minus infinity where the server's is a floor or too coarse."""
        if self.logprob is None or self.logprob < math.log(SMALLEST):
            return -math.inf
        return self.logprob


class OneToken(Struct):
    computed: int = field(name="timings/prompt_n")
    completion_probabilities: list[Sampled] = []


class _Generation(Struct):
    n_ctx: int


class Props(Struct):
    default_generation_settings: _Generation
    total_slots: int
    model_path: str = ""
    media_marker: str = ""  # Random at each start.
