"""What a hook tells its agent."""

from typing import Any, NamedTuple


class Reply(NamedTuple):
    """An agent reads `answer` only after the exit code 0, and `error` only after the code 2."""

    answer: dict[str, Any] | None = None
    error: str | None = None
