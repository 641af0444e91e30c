"""Candidates to a query, and its logprobs to probabilities. No I/O and no torch."""
