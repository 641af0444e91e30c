"""The guard as a hook of Claude Code, Codex and Gemini CLI."""
