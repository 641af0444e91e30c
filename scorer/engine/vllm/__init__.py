"""The built-in engine: a model that vLLM loads for this service."""
