"""/v1/systemone, /v1/decisions and /v1/guard."""

from scorer.api import GuardRequest, GuardResult, Usage
from scorer.decisions import openai, systemone
from scorer.decisions.decide import Answer, Decision, as_prose, decide
from scorer.guard.verdict import judge
from scorer.server.failures import ErrorFormat
from scorer.server.handlers import Given, post
from scorer.server.service import Service


async def _decide(
    service: Service, state: str, param: str, questions: list[Decision]
) -> tuple[list[Answer], Usage]:
    orders, limit = service.settings.decision_orders, service.settings.max_batch_items
    return await decide(service.scorer, state, param, questions, orders, limit)


@post("/v1/systemone", errors=ErrorFormat(systemone.SystemOneError, systemone.render_error))
async def system_one(
    service: Given[Service], asked: Given[systemone.SystemOneRequest]
) -> systemone.SystemOneReply:
    """Typed questions about a state, in TypeSafe's format."""
    service.model.check_name(asked.model)
    questions = list(map(systemone.to_decision, asked.questions.values()))
    answers, usage = await _decide(service, as_prose(asked.state), "state", questions)
    return systemone.reply(asked, answers, usage, service.model.name)


@post("/v1/decisions")
async def decisions(
    service: Given[Service], asked: Given[openai.DecisionRequest]
) -> openai.DecisionReply:
    """Typed questions about an input, in OpenAI's format."""
    service.model.check_name(asked.model)
    questions = [openai.to_decision(q, f"questions[{i}]") for i, q in enumerate(asked.questions)]
    answers, usage = await _decide(service, openai.state_text(asked), "input", questions)
    return openai.reply(asked, answers, usage, service.model.name)


@post("/v1/guard")
async def guard(service: Given[Service], asked: Given[GuardRequest]) -> GuardResult:
    """Whether a text holds a prompt injection."""
    service.model.check_name(asked.model)
    return await judge(service.scorer, service.tasks["guard"], asked)
