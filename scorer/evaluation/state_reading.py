"""The work of asking a service for rows' hidden states."""

import asyncio
from typing import Any

import msgspec

from scorer.api import StatesReply
from scorer.errors import ErrorReply, ScorerError
from scorer.jobs.backend import Backend, Send
from scorer.jobs.items import task_input
from scorer.jobs.work import Item, in_halves
from scorer.tables.table import Row
from scorer.tasks.task import Task
from scorer.transport import Call, error_in


class StateReading:
    most_rows = 64

    def __init__(self, task: Task) -> None:
        self._task, self._columns, self._data = task, task.columns(), task.as_data()

    def layers(self, backend: Backend) -> StatesReply | None:
        """Which layers the service reads. None if it reads none, or is too old to."""

        async def ask() -> StatesReply | ScorerError:
            async with backend.connect() as send:
                return await self._ask(send, [])

        if not isinstance(reply := asyncio.run(ask()), ScorerError):
            return reply
        lacks_route = reply.status == 404 and reply.code != "model_not_found"
        if lacks_route or reply.code == "no_hidden_states":
            return None
        raise reply

    def item(self, row: Row) -> Item:
        return task_input(self._task, self._columns, row)

    async def answers(self, send: Send, items: list[Item]) -> list[bytes | ScorerError]:
        async def ask(part: list[Item]) -> list[bytes | ScorerError] | ScorerError:
            if isinstance(reply := await self._ask(send, part), ScorerError):
                return reply
            return [
                error_in(msgspec.to_builtins(ErrorReply(entry.error)))
                if entry.error
                else entry.states or b""
                for entry in reply.data
            ]

        return await in_halves(ask, items)

    async def _ask(self, send: Send, inputs: list[Item]) -> StatesReply | ScorerError:
        def read(data: Any) -> StatesReply:
            reply = msgspec.convert(data, StatesReply)
            if len(reply.data) != len(inputs):
                raise ValueError("The reply does not have one entry for each input.")
            return reply

        call = Call("/v1/score/states", {"task": self._data, "inputs": inputs}, read)
        reply: StatesReply | ScorerError = (await send([call]))[0]
        return reply
