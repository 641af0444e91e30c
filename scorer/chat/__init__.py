"""OpenAI's chat and completions, on the model that scores."""
