"""The reply of /v1/responses, and the events of its stream."""

from typing import Any, Literal, Self

from msgspec import UNSET, Struct, UnsetType

from scorer.chat.replies import ChatTokenLogprob
from scorer.chat.responses.request import (
    ChosenTools,
    FunctionTool,
    ReasoningOptions,
    TextOptions,
)
from scorer.errors import ErrorDetail

Status = Literal["in_progress", "completed", "incomplete"]


class OutputText(Struct, tag="output_text"):
    text: str
    logprobs: list[ChatTokenLogprob]
    annotations: tuple[()] = ()


class ReasoningText(Struct, tag="reasoning_text"):
    text: str


class MessageItem(Struct, tag="message"):
    id: str
    status: Status
    content: list[OutputText]
    role: Literal["assistant"] = "assistant"


class ReasoningItem(Struct, tag="reasoning"):
    id: str
    status: Status
    content: list[ReasoningText]
    summary: tuple[()] = ()


class FunctionCallItem(Struct, tag="function_call"):
    id: str
    status: Status
    call_id: str
    name: str
    arguments: str


OutputItem = MessageItem | ReasoningItem | FunctionCallItem


class InputTokensDetails(Struct):
    cached_tokens: int
    cache_write_tokens: int = 0


class OutputTokensDetails(Struct):
    reasoning_tokens: int


class ResponseUsage(Struct):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    input_tokens_details: InputTokensDetails
    output_tokens_details: OutputTokensDetails


class IncompleteDetails(Struct):
    reason: Literal["max_output_tokens"] = "max_output_tokens"


class ResponseObject(Struct, kw_only=True):
    id: str
    object: Literal["response"] = "response"
    created_at: int
    model: str
    status: Status = "in_progress"
    output: list[OutputItem] = []
    usage: ResponseUsage | None = None
    incomplete_details: IncompleteDetails | None = None
    error: None = None
    store: bool = False
    # The rest is as it was asked for.
    instructions: str | None
    max_output_tokens: int | None
    metadata: dict[str, Any]
    parallel_tool_calls: bool
    reasoning: ReasoningOptions | None
    temperature: float
    text: TextOptions
    tool_choice: str | ChosenTools
    tools: list[FunctionTool]
    top_p: float


class ResponseEvent(Struct):
    """`type` says which of the other fields it has."""

    type: str
    sequence_number: int = 0
    response: ResponseObject | UnsetType = UNSET
    output_index: int | UnsetType = UNSET
    item: OutputItem | UnsetType = UNSET
    item_id: str | UnsetType = UNSET
    content_index: int | UnsetType = UNSET
    part: OutputText | ReasoningText | UnsetType = UNSET
    delta: str | UnsetType = UNSET
    text: str | UnsetType = UNSET
    logprobs: list[ChatTokenLogprob] | UnsetType = UNSET
    name: str | UnsetType = UNSET
    arguments: str | UnsetType = UNSET


class ResponseErrorEvent(Struct):
    """OpenAI's reference has the error's fields at the top, and its client reads `error`."""

    code: str | None
    message: str
    param: str | None
    error: ErrorDetail
    type: Literal["error"] = "error"
    sequence_number: int = 0

    @classmethod
    def of(cls, error: ErrorDetail) -> Self:
        return cls(error.code, error.message, error.param, error)
