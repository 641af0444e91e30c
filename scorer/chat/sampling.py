"""A request's sampling fields, checked against the model. Its own defaults never apply."""

import re

from scorer.chat.requests import GenerationRequest
from scorer.engine.interface import Sampling
from scorer.errors import InvalidRequest, TooLong, quoted
from scorer.model import Model

_PASSED_ON = (
    "temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty",
    "repetition_penalty", "ignore_eos",
)  # fmt: skip


def sampling_for(
    request: GenerationRequest, model: Model, end_token: int | None = None
) -> Sampling:
    """With no tokens to generate yet. `end_token` ends the text, as the model's EOS does."""
    given = {name: value for name in _PASSED_ON if (value := getattr(request, name)) is not None}
    if request.top_p is not None and request.top_p < 1e-6:  # Only the likeliest token is left.
        given |= {"top_p": 1.0, "temperature": 0.0}
    logit_bias = _logit_bias(request.logit_bias or {}, model)
    stop_ids = request.stop_token_ids or []
    model.prompts.check_token_ids(stop_ids, "stop_token_ids")
    if end_token is not None and not request.ignore_eos:
        stop_ids = [*stop_ids, end_token]
    if allowed := request.allowed_token_ids:
        model.prompts.check_token_ids(allowed, "allowed_token_ids")
        given["allowed_token_ids"] = allowed
    return Sampling(max_tokens=0, logit_bias=logit_bias, stop_token_ids=stop_ids, **given)


def _logit_bias(given: dict[str, float], model: Model) -> dict[int, float]:
    if len(given) > 1024:  # Engines keep a table of fixed size for them.
        raise InvalidRequest(
            f"`logit_bias` has {len(given):,} entries; the limit is 1,024.", param="logit_bias"
        )
    for key in given:
        if not re.fullmatch(r"-?[0-9]{1,20}", key):
            raise InvalidRequest(
                f"`logit_bias` has the key {quoted(key)}, which is not a token id.",
                param="logit_bias",
                code="invalid_token_id",
            )
    bias = {int(key): value for key, value in given.items()}
    model.prompts.check_token_ids(list(bias), "logit_bias")
    return bias


def token_budget(prompt: list[int], param: str, wanted: int | None, limit: int) -> int:
    """How many tokens may follow `prompt`: `wanted`, or without it as many as there is room for."""
    needed = 1 if wanted is None else wanted
    if len(prompt) + needed > limit:
        reply = "the reply needs 1" if wanted is None else f"`max_tokens` is {wanted}"
        fits = len(prompt) < limit
        remedy = f"Lower `max_tokens` to {limit - len(prompt)}." if fits else TooLong.REMEDY
        raise InvalidRequest(
            f"`{param}` has {len(prompt)} tokens and {reply}, {len(prompt) + needed} in all; the "
            f"model's limit is {limit}. {remedy}",
            param="max_tokens" if fits else param,
            code="context_length_exceeded",
        )
    return limit - len(prompt) if wanted is None else wanted
