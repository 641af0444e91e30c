"""One module for each family of routes. A handler only passes a request on."""

from litestar.handlers import HTTPRouteHandler

from scorer.server.routes import chat, decisions, score, status, tasks, tokens

API: list[HTTPRouteHandler] = [
    score.score,
    score.score_batch,
    score.score_states,
    decisions.system_one,
    decisions.decisions,
    decisions.guard,
    chat.chat_completion,
    chat.completion,
    tokens.tokenize,
    tokens.detokenize,
    tokens.tokenizer_info,
    tasks.tasks,
    status.models,
    status.health,
    status.metrics,
]
