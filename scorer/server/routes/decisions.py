"""/v1/systemone, /v1/decisions and /v1/guard."""

from scorer.api import GuardRequest, GuardResult, Usage
from scorer.decisions import core, openai, systemone
from scorer.decisions.guard import run_guard
from scorer.server.endpoint import Endpoint, ErrorFormat
from scorer.server.service import Service


async def _decide(
    service: Service, state: str, param: str, questions: list[core.Question]
) -> tuple[list[core.Answer], Usage]:
    orders, limit = service.settings.decision_orders, service.settings.max_batch_items
    return await core.decide(service.scorer, state, param, questions, orders, limit)


async def system_one(
    service: Service, request: systemone.SystemOneRequest
) -> systemone.SystemOneReply:
    """Typed questions about a state, in TypeSafe's format."""
    service.check_model(request.model)
    questions = list(map(systemone.to_core, request.questions.values()))
    answers, usage = await _decide(service, core.as_prose(request.state), "state", questions)
    return systemone.reply(request, answers, usage, service.engine.model_name)


async def decisions(service: Service, request: openai.DecisionRequest) -> openai.DecisionReply:
    """Typed questions about an input, in OpenAI's format."""
    service.check_model(request.model)
    questions = [openai.to_core(q, f"questions[{i}]") for i, q in enumerate(request.questions)]
    answers, usage = await _decide(service, openai.state_text(request), "input", questions)
    return openai.reply(request, answers, usage, service.engine.model_name)


async def guard(service: Service, request: GuardRequest) -> GuardResult:
    """Whether a text holds a prompt injection."""
    service.check_model(request.model)
    return await run_guard(service.scorer, service.tasks["guard"], request)


ENDPOINTS = [
    Endpoint(
        "/v1/systemone",
        system_one,
        systemone.SystemOneRequest,
        systemone.SystemOneReply,
        errors=ErrorFormat(systemone.SystemOneError, systemone.render_error),
    ),
    Endpoint("/v1/decisions", decisions, openai.DecisionRequest, openai.DecisionReply),
    Endpoint("/v1/guard", guard, GuardRequest, GuardResult),
]
