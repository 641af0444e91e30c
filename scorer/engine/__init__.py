"""Token ids in, logprobs out. The only package that imports vLLM or torch."""
