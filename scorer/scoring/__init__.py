"""Text to tokens to logprobs to probabilities. No I/O and no torch."""
