"""The check for prompt injection."""
