"""What a request's choices will cost, before any is generated."""

from collections.abc import Sequence

from scorer.admission.cost import Estimate
from scorer.chat.requests import ChatRequest, CompletionRequest
from scorer.text.images import images_in

# Clients send the whole context as a cap on replies of a few lines. A lone reply counts as no
# longer than this until it is, and so do replies with no cap.
USUAL_REPLY_TOKENS = 512
_CHOICE_BYTES = 128
_TEXT_BYTES = 5  # Of one token.


def token_bytes(request: ChatRequest | CompletionRequest) -> int:
    """What each generated token adds to the reply."""
    if isinstance(request, ChatRequest):
        return _TEXT_BYTES + (90 * (1 + (request.top_logprobs or 0)) if request.logprobs else 0)
    return _TEXT_BYTES + (0 if request.logprobs is None else 60 + 30 * request.logprobs)


def count_choices(
    estimate: Estimate,
    request: ChatRequest | CompletionRequest,
    prompts: Sequence[str | list[int]],
    most: int,
) -> None:
    """`most` is the number of tokens that each choice may generate."""
    repeats = request.n or 1
    choices = len(prompts) * repeats
    capped = request.max_tokens or getattr(request, "max_completion_tokens", None)
    if not (request.ignore_eos or (capped and choices > 1)):
        most = min(most, USUAL_REPLY_TOKENS)
    estimate.add(
        tokens=choices * most, reply_bytes=choices * (_CHOICE_BYTES + most * token_bytes(request))
    )
    echoed = isinstance(request, CompletionRequest) and bool(request.echo)
    # A prompt's own logprobs cannot come from a cache, so each choice reads it again.
    reads = repeats if echoed and request.logprobs is not None else 1
    echo_bytes = echoed * repeats * token_bytes(request)
    for prompt in prompts:
        if isinstance(prompt, str):
            estimate.add_read([(prompt, 1)], reads)
            estimate.add_listed([(prompt, 1)], echo_bytes)
        else:
            estimate.add(tokens=len(prompt) * reads, reply_bytes=len(prompt) * echo_bytes)
            for _, image in images_in(prompt):
                estimate.add_encoding(image)
