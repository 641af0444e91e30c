"""An echo as a query. vLLM skips its cache for prompt logprobs; the tree pass shares them."""

from typing import Any

from scorer.engine.interface import Query, Reading, Sampling, Step, Token
from scorer.engine.trie import Trie


def echo_query(prompt: list[int], sampling: Sampling) -> Query | None:
    """None unless the prompt is followed by nothing, or by the likeliest token alone."""
    is_greedy = not sampling.temperature and not (
        sampling.logit_bias
        or sampling.allowed_token_ids
        or sampling.grammar
        or sampling.repetition_penalty != 1  # The other penalties count only generated tokens.
    )
    if not sampling.prompt_logprobs or sampling.max_tokens > (1 if is_greedy else 0):
        return None
    top = sampling.top_logprobs or 0
    # Echoes come from evaluations, which are batches in all but name.
    return Query(prompt, Trie([]), top, cache_salt=sampling.cache_salt, gives_way=True, echo=top)


def echo_step(reading: Reading, sampling: Sampling, ends: set[int]) -> Step:
    """`ends` are the tokens with which the model ends a text."""
    if not sampling.max_tokens:
        return Step([], "length", reading.echoed, reading.cached_tokens)
    token = Token(*reading.best[0], reading.top)
    stops = token.id in sampling.stop_token_ids or (token.id in ends and not sampling.ignore_eos)
    return Step([token], "stop" if stops else "length", reading.echoed, reading.cached_tokens)


def end_tokens(model_config: Any, tokenizer: Any) -> set[int]:
    """Those at which vLLM stops."""
    listed = model_config.try_get_generation_config().get("eos_token_id")
    return {tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])} - {None}
