"""/v1/systemone and /v1/decisions."""

from collections.abc import Callable, Sized

from scorer.api import Usage
from scorer.concurrency import off_loop
from scorer.decisions import openai, systemone
from scorer.decisions.decide import Answer, Decision, check_count, decide
from scorer.server.failures import ErrorFormat
from scorer.server.handlers import Given, post
from scorer.server.service import Service


async def _decide(
    service: Service, param: str, asked: Sized, read: Callable[[], tuple[str, list[Decision]]]
) -> tuple[list[Answer], Usage]:
    """`read` gives the state and the questions."""
    check_count(asked, service.settings.max_batch_items)
    state, questions = await off_loop(read)
    return await decide(service.scorer, state, param, questions, service.settings.decision_orders)


@post("/v1/systemone", errors=ErrorFormat(systemone.SystemOneError, systemone.render_error))
async def system_one(
    service: Given[Service], asked: Given[systemone.SystemOneRequest]
) -> systemone.SystemOneReply:
    """Typed questions about a state, in TypeSafe's format."""
    service.model.check_name(asked.model)
    answers, usage = await _decide(service, "state", asked.questions, lambda: systemone.read(asked))
    return await off_loop(lambda: systemone.reply(asked, answers, usage, service.model.name))


@post("/v1/decisions")
async def decisions(
    service: Given[Service], asked: Given[openai.DecisionRequest]
) -> openai.DecisionReply:
    """Typed questions about an input, in OpenAI's format."""
    service.model.check_name(asked.model)
    answers, usage = await _decide(service, "input", asked.questions, lambda: openai.read(asked))
    return await off_loop(lambda: openai.reply(asked, answers, usage, service.model.name))
