"""Runs a pass on a loaded model. It needs torch, and Triton on a GPU, but not vLLM."""
