"""Every failure that a user can be told about, with its HTTP status."""

import json
import logging

from msgspec import Struct

log = logging.getLogger(__name__)

GUARD_FITTING = "guard_fitting"  # The code of a 503 that clients wait out.
# A task that gives one of these gives it for every input.
TASK_FAULTS = ("unfitted_guard", "no_hidden_states", "fitted_on_another_model")


class ErrorDetail(Struct):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorReply(Struct):
    error: ErrorDetail


class ScorerError(Exception):
    """A failure whose message is written for the user.

    `status` is the HTTP status, `param` the request field at fault and `code` a stable name
    for the cause.
    """

    status = 500

    def __init__(
        self,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.code = code
        if status is not None:
            self.status = status

    def reply(self) -> ErrorReply:
        kind = _TYPES.get(self.status) or (
            "invalid_request_error" if self.status < 500 else "server_error"
        )
        return ErrorReply(ErrorDetail(self.message, kind, self.param, self.code))


class InvalidRequest(ScorerError):
    status = 400


class TooLong(InvalidRequest):
    """More than the model's context holds. `excess` goes on from the subject, as in "has..."."""

    REMEDY = "Shorten the text, or serve a longer context (--max-model-len)."

    def __init__(self, param: str, excess: str, subject: str | None = None) -> None:
        message = f"{subject or f'`{param}`'} {excess} {self.REMEDY}"
        super().__init__(message, param=param, code="context_length_exceeded")
        self.excess = excess


class Overloaded(ScorerError):
    status = 429


class Unavailable(ScorerError):
    status = 503


_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def for_user(failure: BaseException) -> ScorerError:
    """An unexpected failure's details go to the service's log, and not to its caller."""
    if isinstance(failure, ScorerError):
        return failure
    log.error("Unexpected failure", exc_info=failure)
    return ScorerError(
        "The service failed unexpectedly. Its log has the details.", code="internal_error"
    )


def quoted(value: str, limit: int = 60) -> str:
    """A user's text as it appears in a message: quoted, on one line, and short."""
    return json.dumps(value[:limit], ensure_ascii=False) + ("..." if len(value) > limit else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
