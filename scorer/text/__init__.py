"""Text to token ids and back, such that a user's text always stays text."""
