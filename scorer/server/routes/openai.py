"""/v1/chat/completions and /v1/completions."""

from functools import cache

import msgspec

from scorer.chat.assistant import Assistant
from scorer.chat.completions import TextCompletion
from scorer.chat.replies import ChatChunk, ChatCompletion, Completion
from scorer.chat.requests import ChatRequest, CompletionRequest
from scorer.concurrency import off_loop
from scorer.server.endpoint import Endpoint, EventStream
from scorer.server.service import Service
from scorer.trace import current_trace


@cache
def _assistant(service: Service) -> Assistant:
    return Assistant(service.engine, service.scorer.encoder, service.settings.tool_call_parser)


async def chat_completion(service: Service, request: ChatRequest) -> ChatCompletion | EventStream:
    """OpenAI's chat completions, with logprobs, tool calls and JSON schemas."""
    service.check_model(request.model)
    turn = await _assistant(service).begin(request)
    return EventStream(turn.events()) if request.stream else await turn.whole()


async def completion(service: Service, request: CompletionRequest) -> Completion | EventStream:
    """OpenAI's completions. With `echo` and `logprobs`, the prompt's own logprobs."""
    service.check_model(request.model)
    engine, encoder = service.engine, service.scorer.encoder
    with current_trace().stage("tokenise"):
        work = await off_loop(
            len(msgspec.json.encode(request.prompt)),
            lambda: TextCompletion(engine, encoder, request, service.settings.max_batch_items),
        )
    return EventStream(work.events()) if request.stream else await work.whole()


ENDPOINTS = [
    Endpoint("/v1/chat/completions", chat_completion, ChatRequest, ChatCompletion, ChatChunk),
    Endpoint("/v1/completions", completion, CompletionRequest, Completion, Completion),
]
