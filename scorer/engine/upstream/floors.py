"""JSON has no minus infinity, so both servers write a floor value. It is never a logprob."""

from scorer.errors import ScorerError

FLOOR = -9999.0  # vLLM's. llama-server's is lower.


def too_unlikely(token: int) -> ScorerError:
    return ScorerError(
        f"The upstream has only a floor value for the token id {token} here, not its logprob.",
        code="non_finite_logprob",
    )
