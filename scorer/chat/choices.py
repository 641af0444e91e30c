"""Generates all the choices of a request side by side. Whole and streamed replies both use this."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace

from scorer.admission.cost import Cost, Estimate
from scorer.chat.cost import count_choices, token_bytes
from scorer.chat.detokenizer import Detokenizer, Written
from scorer.chat.replies import CompletionUsage, PromptTokensDetails
from scorer.chat.requests import ChatRequest, CompletionRequest
from scorer.engine.interface import Finish, Sampling, Token
from scorer.model import Model
from scorer.runtime.concurrency import map_together
from scorer.runtime.trace import current_trace


@dataclass(frozen=True)
class Piece:
    index: int
    written: list[Written]
    finish: Finish | None
    prompt: list[Token]
    stop_matched: bool

    @property
    def text(self) -> str:
        return "".join(written.text for written in self.written)


class Choices:
    def __init__(
        self,
        model: Model,
        request: ChatRequest | CompletionRequest,
        prompts: list[tuple[list[int], Sampling]],
    ) -> None:
        self._model = model
        self._tokenizer = model.tokenizer
        self._request = request
        self._prompts = prompts
        self._stops = [request.stop] if isinstance(request.stop, str) else request.stop or []
        self._seed = request.seed
        self._pieces: asyncio.Queue[Piece | Exception] = asyncio.Queue()
        self._generated = 0
        self._written = Cost(model.admission.settings)
        self._cached: dict[int, int] = {}
        self.per_prompt = request.n or 1
        self.count = len(prompts) * self.per_prompt

    @property
    def usage(self) -> CompletionUsage:
        read = sum(len(prompt) for prompt, _ in self._prompts)
        cached = PromptTokensDetails(sum(self._cached.values()))
        return CompletionUsage(read, self._generated, read + self._generated, cached)

    async def pieces(self) -> AsyncGenerator[Piece, None]:
        """Each choice's pieces in order; its last has a `finish`. Closing drops the rest."""
        with current_trace().stage("engine"):
            work = asyncio.create_task(self._generate_all())
            try:
                unfinished = self.count
                while unfinished:
                    if isinstance(piece := await self._pieces.get(), Exception):
                        raise piece
                    unfinished -= piece.finish is not None
                    yield piece
                    await asyncio.sleep(0)  # Pieces that are waiting would hog the loop.
            except BaseException:
                work.cancel()
                raise
            finally:
                await asyncio.wait([work])

    def count_cost(self, estimate: Estimate) -> None:
        most = max(sampling.max_tokens for _, sampling in self._prompts)
        count_choices(estimate, self._request, [ids for ids, _ in self._prompts], most)

    async def _generate_all(self) -> None:
        try:
            await map_together(self._generate, range(self.count))
        except Exception as failure:
            self._pieces.put_nowait(failure)

    async def _generate(self, index: int) -> None:
        number, repeat = divmod(index, self.per_prompt)
        prompt, sampling = self._prompts[number]
        if self._seed is not None:
            sampling = replace(sampling, seed=self._seed + repeat)
        detokenizer = Detokenizer(self._stops)
        async with aclosing(self._model.generate(prompt, sampling, again=repeat > 0)) as steps:
            async for step in steps:
                # Counted here, since pieces pile up for a client that does not read its stream.
                tokens = len(step.prompt) + len(step.tokens)
                self._written.add(reply_bytes=tokens * token_bytes(self._request))
                if not repeat:
                    self._cached[number] = step.cached_tokens
                finish = step.finish
                for token in step.tokens:
                    self._generated += 1
                    ends = step.finish == "stop" and token is step.tokens[-1]
                    detokenizer.add(token, b"" if ends else self._tokenizer.token_bytes(token.id))
                    if detokenizer.stopped:
                        finish = "stop"
                        break
                written = detokenizer.take(last=finish is not None)
                self._pieces.put_nowait(
                    Piece(index, written, finish, step.prompt, detokenizer.stopped)
                )
                if detokenizer.stopped:
                    return
