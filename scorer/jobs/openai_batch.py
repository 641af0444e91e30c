"""OpenAI's Batch format: each line is a whole request, and each output line is its response."""

import logging
from typing import Any, Literal

import msgspec

from scorer.client.transport import Call
from scorer.errors import InvalidRequest, ScorerError, quoted
from scorer.jobs.backend import Send
from scorer.jobs.jsonl_writer import Failure, JsonlWriter, Mark, is_same_answer
from scorer.protocol.api import Notice, score_in
from scorer.tables.table import Row, Table

log = logging.getLogger(__name__)

Body = dict[str, Any]

_ROUTES = ("/v1/chat/completions", "/v1/completions", "/v1/score")
_LINE_ID = "batch_req_"  # Then the row's number, from which a job resumes.


def is_openai_batch(table: Table) -> bool:
    """Asked of a table that has no task. No score request has these fields."""
    return not table.has_header and {"custom_id", "body"} <= set(table.columns)


def warn_of_repeated_ids(table: Table) -> None:
    """A program that looks responses up by `custom_id` would lose one without a word."""
    rows: dict[str, int] = {}
    for row in table.rows():
        if (name := row.cells.get("custom_id")) is None:
            continue
        if (first := rows.setdefault(str(name), row.number)) != row.number:
            log.warning(
                "Warning: rows %d and %d both have the `custom_id` %s. Every row is answered; the "
                "output's `id` ends in the row's number.",
                first,
                row.number,
                quoted(str(name)),
            )
            return


class BatchRequests:
    most_rows = 16  # Each is a request of its own.

    def __init__(self, fallback_separator: Literal["", " "] | None = None) -> None:
        self._fallback_separator = fallback_separator

    def item(self, row: Row) -> dict[str, Any]:
        line = row.cells
        if line.get("custom_id") is None:
            raise _bad("custom_id", "is required.")
        if str(line.get("method", "POST")).upper() != "POST":
            raise _bad("method", "must be POST.")
        if line.get("url") not in _ROUTES:
            raise _bad("url", f"must be one of {', '.join(_ROUTES)}.")
        if not isinstance(line.get("body"), dict):
            raise _bad("body", "must be the request, as a JSON object.")
        if line["body"].get("stream"):
            raise _bad("body.stream", "has no meaning in a batch. Leave it out.")
        if line["url"] == "/v1/score" and self._fallback_separator is not None:
            return line | {"body": {"fallback_separator": self._fallback_separator} | line["body"]}
        return line

    async def answers(self, send: Send, items: list[dict[str, Any]]) -> list[Body | ScorerError]:
        return await send([Call(line["url"], line["body"], dict) for line in items])


def _bad(field: str, problem: str) -> InvalidRequest:
    return InvalidRequest(f"`{field}` {problem}", param=field, code="bad_row")


class BatchWriter(JsonlWriter):
    def line(self, row: Row, outcome: Any) -> bytes:
        line_id, status, body, error = f"{_LINE_ID}{row.number}", 200, outcome, None
        if isinstance(outcome, ScorerError):
            # Some programs look at the status, and others at `error`.
            status, body = outcome.status, msgspec.to_builtins(outcome.reply())
            error = {"code": outcome.code or body["error"]["type"], "message": outcome.message}
        response = {"status_code": status, "request_id": body.get("id", line_id), "body": body}
        fields = {
            "id": line_id,
            "custom_id": row.cells.get("custom_id"),
            "response": None if error and error["code"] == "bad_row" else response,
            "error": error,
        }
        return msgspec.json.encode(fields) + b"\n"

    def mark(self, record: bytes) -> Mark:
        mark = msgspec.json.decode(record, type=_BatchMark)
        return Mark(
            int(mark.id.removeprefix(_LINE_ID)),
            mark.error.message if mark.error else None,
            mark.response.body.warnings if mark.response else [],
        )

    def agrees(self, record: bytes, new: Body) -> bool:
        """Generated text differs by chance, so it stays if its prompt had as many tokens."""
        old = msgspec.json.decode(record)["response"]["body"]
        if new.get("object") == "score":
            return is_same_answer(score_in(old), score_in(new))
        return bool(old["usage"]["prompt_tokens"] == new["usage"]["prompt_tokens"])


class _Warnings(msgspec.Struct):
    warnings: list[Notice] = []


class _Response(msgspec.Struct):
    body: _Warnings


class _BatchMark(msgspec.Struct):
    id: str
    response: _Response | None = None
    error: Failure | None = None
