"""All that runs beside the model, in vLLM's worker process."""
