"""One module for each family of routes. A handler only passes a request on."""

from litestar.handlers import HTTPRouteHandler

from scorer.server.routes import adapters, chat, rerank, score, status, tokens

API: list[HTTPRouteHandler] = [
    score.score,
    score.score_batch,
    score.score_states,
    rerank.rerank,
    rerank.rerank_1,
    rerank.rerank_2,
    adapters.system_one,
    adapters.decisions,
    adapters.guard,
    adapters.guard_states,
    chat.chat_completion,
    chat.response,
    chat.completion,
    tokens.tokenize,
    tokens.detokenize,
    tokens.tokenizer_info,
    status.tasks,
    status.models,
    status.one_model,
    status.health,
    status.metrics,
]
