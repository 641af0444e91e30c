"""/v1/guard, and the states that its probe is fitted on."""

from scorer.api import GuardRequest, GuardResult, GuardStates, GuardStatesRequest
from scorer.guard.token_states import states_for_fit
from scorer.server.handlers import Given, post
from scorer.server.service import Service


@post("/v1/guard")
async def guard(service: Given[Service], asked: Given[GuardRequest]) -> GuardResult:
    """Whether a text holds a prompt injection, and where."""
    service.model.check_name(asked.model)
    return await service.guard.judge(asked)


@post("/v1/guard/states")
async def guard_states(service: Given[Service], asked: Given[GuardStatesRequest]) -> GuardStates:
    """The hidden states of a short text, for `scorer fit-guard`."""
    return await states_for_fit(service.model, asked.text)
