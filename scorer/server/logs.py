"""The service's log: plain or JSON lines on standard error, each with its request's id."""

import json
import logging
import os
from datetime import UTC, datetime

from scorer.runtime.trace import current_trace


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        request_id = current_trace().request_id
        return " ".join(
            filter(
                None,
                (
                    self.formatTime(record, "%H:%M:%S"),
                    record.levelname if record.levelno > logging.INFO else "",
                    f"[{request_id}]" if request_id else "",
                    super().format(record),
                ),
            )
        )


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(
            {
                "time": datetime.fromtimestamp(record.created, UTC).isoformat(
                    timespec="milliseconds"
                ),
                "level": record.levelname.lower(),
                "request_id": current_trace().request_id or None,
                "message": super().format(record),
                **getattr(record, "fields", {}),
            }
        )


def configure_logs(as_json: bool) -> None:
    # A copy of the descriptor, since the original is redirected while the engine starts.
    handler = logging.StreamHandler(os.fdopen(os.dup(2), "w", errors="backslashreplace"))
    handler.setFormatter(_Json() if as_json else _Plain())
    for name, level in (("scorer", logging.INFO), ("uvicorn.error", logging.WARNING)):
        logger = logging.getLogger(name)
        logger.handlers = [handler]
        logger.setLevel(level)
        logger.propagate = False
