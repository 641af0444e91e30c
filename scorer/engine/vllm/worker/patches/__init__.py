"""Corrections to bugs in vLLM's worker."""
