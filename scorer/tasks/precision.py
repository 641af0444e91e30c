"""Whether a fit that was made in one precision holds in another.

Between float types its abstain rule holds: docs/classifier.md has the drift. Quantised weights are
other weights.
"""

_UNQUANTISED = ("float32", "bfloat16", "float16", "gguf 32-bit", "gguf 16-bit")


def carries_over(fitted: str | None, served: str | None) -> bool:
    if not fitted or not served or fitted == served or "unknown" in (fitted, served):
        return True
    return fitted in _UNQUANTISED and served in _UNQUANTISED
