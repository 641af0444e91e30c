"""/v1/systemone, /v1/decisions, /v1/guard, and the states that the guard's probe is fitted on."""

from collections.abc import Callable, Sized

from scorer.adapters import openai_decisions as openai
from scorer.adapters import systemone
from scorer.adapters.decisions import Answer, Decision, State, decide
from scorer.adapters.guard import check_text
from scorer.predict.token_probe import states_for_fit
from scorer.protocol.api import Usage
from scorer.protocol.guard import GuardRequest, GuardResult, GuardStates, GuardStatesRequest
from scorer.runtime.concurrency import run_in_thread
from scorer.server.failures import ErrorFormat
from scorer.server.handlers import Given, post
from scorer.server.service import Service
from scorer.tasks.task import GUARD


async def _decide(
    service: Service, param: str, asked: Sized, read: Callable[[], tuple[State, list[Decision]]]
) -> tuple[list[Answer], Usage]:
    """`read` gives the state and the questions."""
    service.model.check_item_count(asked, "questions")
    state, questions = await run_in_thread(read)
    return await decide(service.scorer, state, param, questions, service.settings.decision_orders)


@post("/v1/systemone", errors=ErrorFormat(systemone.SystemOneError, systemone.render_error))
async def system_one(
    service: Given[Service], asked: Given[systemone.SystemOneRequest]
) -> systemone.SystemOneReply:
    """Typed questions about a state, in TypeSafe's format."""
    answers, usage = await _decide(service, "state", asked.questions, lambda: systemone.read(asked))
    return await run_in_thread(lambda: systemone.reply(asked, answers, usage, service.model.name))


@post("/v1/decisions")
async def decisions(
    service: Given[Service], asked: Given[openai.DecisionRequest]
) -> openai.DecisionReply:
    """Typed questions about an input, in OpenAI's format."""
    answers, usage = await _decide(service, "input", asked.questions, lambda: openai.read(asked))
    return await run_in_thread(lambda: openai.reply(asked, answers, usage, service.model.name))


@post("/v1/guard")
async def guard(service: Given[Service], asked: Given[GuardRequest]) -> GuardResult:
    """Whether a text holds a prompt injection, and where."""
    return await check_text(service.scorer, service.guard, service.versions[GUARD], asked)


@post("/v1/guard/states")
async def guard_states(service: Given[Service], asked: Given[GuardStatesRequest]) -> GuardStates:
    """The hidden states of a short text, for `scorer fit-guard`."""
    return await states_for_fit(service.model, asked.text)
