"""One module for each family of routes. A handler only passes a request on."""

from litestar.handlers import HTTPRouteHandler

from scorer.server.routes import chat, decisions, guard, score, status, tasks, tokens

API: list[HTTPRouteHandler] = [
    score.score,
    score.score_batch,
    score.score_states,
    decisions.system_one,
    decisions.decisions,
    guard.guard,
    guard.guard_states,
    chat.chat_completion,
    chat.completion,
    tokens.tokenize,
    tokens.detokenize,
    tokens.tokenizer_info,
    tasks.tasks,
    status.models,
    status.one_model,
    status.health,
    status.metrics,
]
