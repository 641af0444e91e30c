"""Knows whether the upstream can score now, and that it still has the model it began with."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from scorer.engine.upstream.checks import alike, disagreement, sample_logprobs
from scorer.engine.upstream.dialect import Dialect, Served
from scorer.engine.upstream.link import LOADING, UNREACHABLE, Link
from scorer.errors import Overloaded, ScorerError, Unavailable
from scorer.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_INTERVAL = 1.0
_CHANGED = "upstream_changed"
_CHANGED_INTERVAL = 5.0  # Each check then takes a little of someone else's model's time.


class Monitor:
    def __init__(
        self, link: Link, server: Dialect, served: Served, tokenizer: Tokenizer, values: list[float]
    ) -> None:
        self._link = link
        self._server = server
        self._served = served
        self._tokenizer = tokenizer
        self._values = values
        self._problem: Unavailable | None = None
        self._doubted = False
        self.task = asyncio.create_task(self._run())

    def check(self) -> None:
        if self._problem:
            raise Unavailable(self._problem.message, code=self._problem.code)

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Refuses work while the upstream is unwell, and learns from work that fails."""
        self.check()
        try:
            yield
        except Unavailable as failure:
            self._doubted = True  # It may be only this request's failure. The next look tells.
            if failure.code in (UNREACHABLE, LOADING):
                self._set(self._problem or failure)
            raise

    async def confirm(self) -> None:
        """Raises unless what was just read came from the server that was checked."""
        if self._served.run and await self._server.describe() != self._served:
            raise _restarted()
        self.check()

    async def _run(self) -> None:
        while True:
            changed = self._problem and self._problem.code == _CHANGED
            await asyncio.sleep(_CHANGED_INTERVAL if changed else _INTERVAL)
            try:
                await self._look()
            except Overloaded:
                continue  # Full is not unwell.
            except ScorerError as failure:
                self._set(Unavailable(failure.message, code=failure.code))

    async def _look(self) -> None:
        try:
            served = await self._server.describe()
        except Unavailable:
            self._link.abandon()
            raise
        if served != self._served and not self._problem:
            self._set(_restarted())
        if self._problem or self._doubted:
            await self._verify(served)
            self._served, self._doubted = served, False
            self._set(None)

    async def _verify(self, served: Served) -> None:
        server, tokenizer, first = self._server, self._tokenizer, self._served
        if (served.name, served.build) != (first.name, first.build):
            raise _changed("has another model")
        if await disagreement(server, tokenizer, served.vocab_size or len(tokenizer.hf)):
            raise _changed("has another tokenizer")
        await server.prepare(tokenizer)
        if not alike(await sample_logprobs(server, tokenizer), self._values):
            raise _changed("gives other logprobs, so it has another model under the same name")

    def _set(self, problem: Unavailable | None) -> None:
        if problem and (not self._problem or problem.code != self._problem.code):
            log.warning("%s", problem.message)
        elif self._problem and not problem:
            log.info("The upstream is back, with the same model.")
        self._problem = problem


def _restarted() -> Unavailable:
    return Unavailable("The upstream has restarted, and is being checked.", code=LOADING)


def _changed(fact: str) -> Unavailable:
    return Unavailable(
        f"The upstream now {fact}. Scoring has stopped: bring the first model back, or restart "
        "scorer to use this one.",
        code=_CHANGED,
    )
