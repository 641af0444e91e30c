"""The requests of /v1/chat/completions and /v1/completions. Null stands for a field's default."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

from scorer.protocol.api import TokenId
from scorer.protocol.messages import Message

Share = Annotated[float, Meta(ge=0, le=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Alternatives = Annotated[int, Meta(ge=0, le=20)]
StopText = Annotated[str, Meta(min_length=1, max_length=1024)]
TokenLimit = Annotated[int, Meta(ge=1)]
FunctionId = Annotated[str, Meta(pattern=r"^[a-zA-Z0-9_.:-]{1,128}$(?!\n)")]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class StreamOptions(Struct, forbid_unknown_fields=True):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


class StructuredOutputs(Struct, forbid_unknown_fields=True):
    """vLLM's way to shape the text. Give one field."""

    choice: Annotated[list[Annotated[str, Meta(min_length=1)]], Meta(min_length=1)] | None = None
    regex: str | None = None
    json: dict[str, Any] | None = None
    json_object: bool | None = None


class GenerationRequest(Struct, forbid_unknown_fields=True, kw_only=True):
    FOREIGN_FIELDS: ClassVar[dict[str, str]] = {
        f"guided_{kind}": f"Use `structured_outputs.{kind}`."
        for kind in ("choice", "regex", "json")
    }

    model: str | None = None
    n: Annotated[int, Meta(ge=1, le=128)] | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Share | None = None
    top_k: Annotated[int, Meta(ge=-1)] | None = None
    min_p: Share | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=100)] | None = None
    logit_bias: dict[str, Annotated[float, Meta(ge=-100, le=100)]] | None = None
    seed: int | None = None
    stop: StopText | Annotated[list[StopText], Meta(max_length=64)] | None = None
    stop_token_ids: Annotated[list[TokenId], Meta(max_length=64)] | None = None
    allowed_token_ids: Annotated[list[TokenId], Meta(min_length=1, max_length=1024)] | None = None
    structured_outputs: StructuredOutputs | None = None
    ignore_eos: bool | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    user: str | None = None
    cache_salt: str | None = None

    @property
    def streams_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)


class CompletionRequest(GenerationRequest, kw_only=True):
    """`prompt` is a text, texts, token ids, or lists of token ids."""

    prompt: str | list[str | TokenId | list[TokenId]] | None
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    logprobs: Alternatives | None = None
    echo: bool | None = None
    # Not supported, so accepted only where they ask for nothing.
    best_of: Literal[1] | None = None
    suffix: Literal[""] | None = None


class FunctionDefinition(Struct, omit_defaults=True):
    name: FunctionId
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Tool(Struct):
    type: Literal["function"]
    function: FunctionDefinition


class FunctionName(Struct):
    name: str


class NamedTool(Struct):
    type: Literal["function"]
    function: FunctionName


class AllowedTools(Struct):
    mode: Literal["auto", "required"]
    tools: Annotated[list[NamedTool], Meta(max_length=128)]


class ToolChoice(Struct):
    """`type` names the other field that is given."""

    type: Literal["function", "allowed_tools"]
    function: FunctionName | None = None
    allowed_tools: AllowedTools | None = None


class ResponseSchema(Struct, forbid_unknown_fields=True):
    schema: dict[str, Any] | None = None
    name: str | None = None
    description: str | None = None
    strict: bool | None = None


class ResponseFormat(Struct, forbid_unknown_fields=True):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: ResponseSchema | None = None


class AssistantRequest(GenerationRequest, kw_only=True):
    """What chat and the Responses API have in common."""

    top_logprobs: Alternatives | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    # Ignored, since they cannot change the answer.
    metadata: dict[str, Any] | None = None
    prompt_cache_key: str | None = None
    prompt_cache_options: dict[str, Any] | None = None
    prompt_cache_retention: str | None = None
    safety_identifier: str | None = None
    service_tier: str | None = None
    store: bool | None = None
    moderation: None = None  # Not supported.


class ChatRequest(AssistantRequest, kw_only=True):
    """Messages to answer. A last assistant message is continued."""

    messages: Annotated[list[Message], Meta(min_length=1)]
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    logprobs: bool | None = None
    reasoning_effort: Effort | None = None
    response_format: ResponseFormat | None = None
    tools: Annotated[list[Tool], Meta(max_length=128)] | None = None
    tool_choice: Literal["none", "auto", "required"] | ToolChoice | None = None
    prediction: dict[str, Any] | None = None  # Ignored, since it cannot change the answer.
    # Ignored: a hint that only OpenAI's models know, and that its Agents SDK sends unasked.
    verbosity: Literal["low", "medium", "high"] | None = None
    # Not supported, so accepted only where they ask for nothing.
    audio: None = None
    function_call: Literal["none", "auto"] | None = None
    functions: list[Any] | None = None
    modalities: list[Literal["text"]] | None = None
    web_search_options: None = None

    @property
    def has_loose_schema(self) -> bool:
        """Whether it has a schema of which a part may go unenforced."""
        named = self.response_format.json_schema if self.response_format else None
        loose_tool = any(not tool.function.strict for tool in self.tools or ())
        return loose_tool or (named is not None and named.strict is False)
