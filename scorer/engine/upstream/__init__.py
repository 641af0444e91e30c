"""The engine for a model that another server has loaded: vLLM's own, or llama-server."""
