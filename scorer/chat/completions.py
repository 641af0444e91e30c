"""/v1/completions: raw prompts, continued or echoed with their logprobs."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from scorer.admission.budget import reply_part
from scorer.chat.choices import Choices, Piece
from scorer.chat.constraint import answer_format, constraint_for
from scorer.chat.cost import count_choices
from scorer.chat.detokenizer import Detokenizer, Written
from scorer.chat.json_schemas import invalid_schema
from scorer.chat.logprobs import Speller
from scorer.chat.replies import Completion, CompletionChoice, CompletionLogprobs, CompletionUsage
from scorer.chat.requests import CompletionRequest
from scorer.chat.sampling import sampling_for, token_budget
from scorer.engine.interface import Sampling
from scorer.errors import InvalidRequest
from scorer.model import Model
from scorer.runtime.concurrency import run_in_thread
from scorer.runtime.trace import current_trace

DEFAULT_TOKENS = 16


async def begin_completion(model: Model, request: CompletionRequest) -> "TextCompletion":
    """Everything that can refuse the request happens here, before the model is asked."""
    prompts = await run_in_thread(lambda: split_prompts(model, request))
    most = DEFAULT_TOKENS if request.max_tokens is None else request.max_tokens
    await model.admit(
        lambda estimate: count_choices(estimate, request, prompts, min(most, model.max_tokens))
    )
    with current_trace().stage("tokenise"):
        grammar = await _grammar(model, request) if request.structured_outputs else None
        return await run_in_thread(
            lambda: TextCompletion(model, request, prompts, grammar),
            characters=sum(map(len, prompts)),
        )


async def _grammar(model: Model, request: CompletionRequest) -> str:
    constraint = await asyncio.to_thread(lambda: constraint_for(request, answer_format(request)))
    assert constraint is not None
    if objection := await model.engine.validate_grammar(constraint.grammar):
        raise invalid_schema(constraint.param, objection)
    return constraint.grammar


class TextCompletion:
    """One request. Constructing it encodes and checks the prompts."""

    def __init__(
        self,
        model: Model,
        request: CompletionRequest,
        prompts: list[str | list[int]],
        grammar: str | None,
    ) -> None:
        self._tokenizer = model.tokenizer
        self._speller = Speller(model.tokenizer)
        self._request = request
        self._model = model
        self._id, self._created = f"cmpl-{secrets.token_hex(12)}", int(time.time())
        self._given = prompts
        self._ids = [prompt_ids(model, prompt) for prompt in self._given]
        self._lengths: dict[int, int] = {}  # The characters so far of each choice that has begun.
        asked = sampling_for(request, model)
        reads_prompt = bool(request.echo) and request.logprobs is not None

        def sampling(ids: list[int]) -> Sampling:
            wanted = request.max_tokens
            budget = token_budget(ids, "prompt", wanted, model.max_tokens)
            return replace(
                asked,
                max_tokens=min(budget, DEFAULT_TOKENS) if wanted is None else budget,
                top_logprobs=request.logprobs,
                prompt_logprobs=reads_prompt,
                grammar=grammar,
            )

        self._choices = Choices(model, request, [(ids, sampling(ids)) for ids in self._ids])

    async def whole(self) -> Completion:
        choices = [self._empty(index) for index in range(self._choices.count)]
        texts: list[list[str]] = [[] for _ in choices]

        def add(piece: Piece) -> None:
            choice = choices[piece.index]
            texts[piece.index].append(self._extend(choice, piece))
            if piece.finish:
                choice.text, texts[piece.index] = "".join(texts[piece.index]), []
                choices[piece.index] = reply_part(choice)

        async with aclosing(self._choices.pieces()) as pieces:
            async for piece in pieces:
                await run_in_thread(partial(add, piece), tokens=self._tokens_to_spell(piece))
        return self._reply(choices, self._choices.usage)

    async def events(self) -> AsyncGenerator[Completion, None]:
        async with aclosing(self._choices.pieces()) as pieces:
            async for piece in pieces:
                choice = self._empty(piece.index)
                choice.text = await run_in_thread(
                    partial(self._extend, choice, piece), tokens=self._tokens_to_spell(piece)
                )
                yield self._reply([choice])
        if self._request.streams_usage:
            yield self._reply([], self._choices.usage)

    def _reply(
        self, choices: list[CompletionChoice], usage: CompletionUsage | None = None
    ) -> Completion:
        return Completion(
            self._id, "text_completion", self._created, self._model.name, choices, usage
        )

    def _empty(self, index: int) -> CompletionChoice:
        wanted = self._request.logprobs is not None
        return CompletionChoice(
            index, "", CompletionLogprobs([], [], [], []) if wanted else None, None
        )

    def _tokens_to_spell(self, piece: Piece) -> int:
        return (len(piece.prompt) + len(piece.written)) * (2 + (self._request.logprobs or 0))

    def _extend(self, choice: CompletionChoice, piece: Piece) -> str:
        """Adds all but the text, which it returns."""
        begun = piece.index in self._lengths
        echo = self._echo(choice, piece) if self._request.echo and not begun else ""
        offset = self._lengths.get(piece.index, len(echo))
        self._record(choice, piece.written, offset)
        choice.finish_reason = piece.finish
        self._lengths[piece.index] = offset + len(piece.text)
        return echo + piece.text

    def _echo(self, choice: CompletionChoice, piece: Piece) -> str:
        number = piece.index // self._choices.per_prompt
        text = self._given[number]
        if not isinstance(text, str):  # Spelled once, for all its choices.
            spelled = b"".join(map(self._tokenizer.token_bytes, text))
            text = self._given[number] = spelled.decode(errors="replace")
        detokenizer, written = Detokenizer(), []
        for token in piece.prompt:
            detokenizer.add(token, self._tokenizer.token_bytes(token.id))
            written += detokenizer.take(last=token is piece.prompt[-1])
        # Encoding may have put a BOS and a space in front, which take no room in the text.
        self._record(choice, written, len(text) - sum(len(each.text) for each in written))
        return text

    def _record(self, choice: CompletionChoice, written: list[Written], offset: int) -> None:
        if choice.logprobs is not None:
            self._speller.extend(choice.logprobs, written, offset)


def prompt_ids(model: Model, prompt: str | list[int]) -> list[int]:
    if isinstance(prompt, str):
        return model.prompts.token_ids(model.prompts.raw(prompt))
    model.prompts.check_token_ids(prompt, "prompt")
    return prompt


def split_prompts(model: Model, request: CompletionRequest) -> list[str | list[int]]:
    given: Any = "" if request.prompt is None else request.prompt
    kinds = set(map(type, given)) if isinstance(given, list) else {int}
    prompts: list[str | list[int]] = [given] if kinds == {int} else given
    if len(kinds) != 1 or [] in prompts:
        raise InvalidRequest(
            "`prompt` must be a text, or an array of texts, of token ids, or of arrays of token "
            "ids. No array may be empty.",
            param="prompt",
        )
    if (count := len(prompts) * (request.n or 1)) > (
        limit := model.admission.settings.max_batch_items
    ):
        raise InvalidRequest(
            f"`prompt` and `n` ask for {count:,} choices; the limit is {limit:,} "
            "(--max-batch-items).",
            param="prompt",
            code="too_many_items",
        )
    return prompts
