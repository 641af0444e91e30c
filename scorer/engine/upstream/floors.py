"""JSON has no minus infinity, so both servers write a floor value. It is never a logprob."""

from typing import Any

from scorer.errors import ScorerError

FLOOR = -9999.0  # vLLM's. llama-server's is lower.


def too_unlikely(token: int) -> ScorerError:
    return ScorerError(
        f"The upstream has only a floor value for the token id {token} here, not its logprob.",
        code="non_finite_logprob",
    )


def without_floors(reply: dict[str, Any]) -> dict[str, Any]:
    """In a chat or completion, an alternative at the floor is left out. A token's own is null."""
    for choice in reply.get("choices") or ():
        logprobs = choice.get("logprobs") or {}
        for entry in logprobs.get("content") or ():
            entry["logprob"] = _real(entry.get("logprob"))
            others = entry.get("top_logprobs") or ()
            entry["top_logprobs"] = [o for o in others if _real(o.get("logprob")) is not None]
        if own := logprobs.get("token_logprobs"):
            logprobs["token_logprobs"] = list(map(_real, own))
        for named in logprobs.get("top_logprobs") or ():
            for text in [text for text, value in (named or {}).items() if _real(value) is None]:
                del named[text]
    return reply


def _real(logprob: float | None) -> float | None:
    return None if logprob is None or logprob <= FLOOR else logprob
