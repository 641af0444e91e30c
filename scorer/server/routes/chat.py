"""/v1/chat/completions, /v1/responses and /v1/completions."""

from scorer.chat.completions import begin_completion
from scorer.chat.proxy import begin_proxied
from scorer.chat.replies import ChatChunk, ChatCompletion, Completion
from scorer.chat.requests import ChatRequest, CompletionRequest
from scorer.chat.responses.replies import ResponseEvent, ResponseObject
from scorer.chat.responses.request import ResponsesRequest
from scorer.chat.responses.stream import ResponseStream
from scorer.server.events import EventStream
from scorer.server.handlers import Given, post
from scorer.server.service import Service


@post("/v1/chat/completions")
async def chat_completion(
    service: Given[Service], asked: Given[ChatRequest]
) -> ChatCompletion | EventStream[ChatChunk]:
    """OpenAI's chat completions, with logprobs, tool calls and JSON schemas."""
    turn = await begin_proxied(service.model, asked) or await service.chat.begin(asked)
    return EventStream(turn.events()) if asked.stream else await turn.whole()


@post("/v1/responses")
async def response(
    service: Given[Service], asked: Given[ResponsesRequest]
) -> ResponseObject | EventStream[ResponseEvent]:
    """OpenAI's Responses API, without stored state."""
    turn = ResponseStream(service.model, service.chat, asked)
    return EventStream(turn.events()) if asked.stream else await turn.whole()


@post("/v1/completions")
async def completion(
    service: Given[Service], asked: Given[CompletionRequest]
) -> Completion | EventStream[Completion]:
    """OpenAI's completions. With `echo` and `logprobs`, the prompt's own logprobs."""
    work = await begin_proxied(service.model, asked) or await begin_completion(service.model, asked)
    return EventStream(work.events()) if asked.stream else await work.whole()
