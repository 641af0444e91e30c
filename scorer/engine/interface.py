"""All that the service knows of an engine, in plain data."""

import struct
from array import array
from collections.abc import AsyncGenerator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from scorer.engine.trie import Trie
from scorer.text.images import Image, Vision, images_in
from scorer.text.tokenizer import Tokenizer

Finish = Literal["stop", "length"]


@dataclass(frozen=True)
class HiddenStateRequest:
    """Asks for a linear map of the hidden states of `context[start:stop]`.

    A hidden state is the residual stream after `layer` layers, over its root mean square. After
    the last layer it has been through the model's final norm.
    """

    layer: int
    start: int
    stop: int
    weights: bytes | None = None  # float32 [outputs, width]. None gives the states themselves.
    mean: bool = False  # One row for all the tokens, and not one for each.


@dataclass(frozen=True)
class Query:
    """Asks for logprobs after a context, and after each node of a trie that continues it."""

    context: list[int]
    trie: Trie
    top_k: int = 0
    extra_ids: Sequence[int] = ()
    shared: int = 0  # A hint: other queries are about to begin with this many of these tokens.
    cache_salt: str = ""  # Nothing cached under one salt serves another.
    state_requests: Sequence[HiddenStateRequest] = ()  # Only for an engine with `info.hidden`.
    low_priority: bool = False  # A hint: it is a part of a batch, so single requests go first.
    # A hint, set in each round of a search: the nodes that earlier rounds read, and that need no
    # values now. Later rounds will go on from this one's nodes.
    settled: Set[int] | None = None
    # Inside the built-in engine: also read each token of the context, with this many likeliest.
    echo: int | None = None

    @cached_property
    def packed_context(self) -> "array[int]":
        """By `struct`, which takes a third of the time that `array` does over a list."""
        return array("i", struct.pack(f"{len(self.context)}i", *self.context))

    @cached_property
    def images(self) -> list[tuple[int, Image]]:
        return images_in(self.context)

    @property
    def depth(self) -> int | None:
        """The layers that must run, or None for the whole model."""
        if self.state_requests and not (self.trie.children[0] or self.top_k or self.extra_ids):
            return max(wanted.layer for wanted in self.state_requests)
        return None

    def wanted(self, node: int) -> list[int]:
        """The token ids whose logprobs are needed at a node."""
        children = self.trie.children[node]
        return list(children if node else dict.fromkeys((*children, *self.extra_ids)))

    def unsettled(self) -> list[int]:
        """The nodes that must be read."""
        return [node for node in range(len(self.trie)) if node not in (self.settled or ())]


@dataclass(frozen=True)
class Token:
    id: int
    logprob: float | None = None
    top: list[tuple[int, float]] = field(default_factory=list)  # Most likely first.


@dataclass
class QueryResult:
    """The model's answer to a query. `logprobs` and `best` are keyed by trie node.

    Where no run of best tokens leads to a node, its `best` may be only the best of those wanted.
    """

    logprobs: dict[int, dict[int, float]] = field(default_factory=dict)
    best: dict[int, tuple[int, float]] = field(default_factory=dict)
    top: list[tuple[int, float]] = field(default_factory=list)
    # For each of the query's `state_requests`: [rows, outputs]
    hidden_states: list[NDArray[np.float32]] = field(default_factory=list)
    echoed: list[Token] = field(default_factory=list)
    computed_tokens: int = 0
    cached_tokens: int = 0
    path: str = ""  # The engine's name for the way that it took, for headers and metrics.


@dataclass(frozen=True)
class Sampling:
    """How to generate. The model's own defaults never apply."""

    max_tokens: int
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0  # Under 1, there is no limit.
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    stop_token_ids: Sequence[int] = ()
    allowed_token_ids: Sequence[int] = ()  # Empty allows them all.
    ignore_eos: bool = False
    low_priority: bool = False  # A hint: its request has other texts under way, so others go first.
    seed: int | None = None
    top_logprobs: int | None = None  # None asks for no logprobs at all.
    prompt_logprobs: bool = False
    grammar: str | None = None  # An xgrammar structural tag, which the engine has not objected to.
    cache_salt: str = ""  # As in `Query`.


@dataclass(frozen=True)
class Step:
    """The tokens generated since the step before."""

    tokens: list[Token]
    finish: Finish | None  # After "stop", the last token is the one that ended the text.
    prompt: list[Token]  # In the first step, if `prompt_logprobs` is set.
    cached_tokens: int = 0


@dataclass(frozen=True)
class HiddenShape:
    layers: int
    width: int
    max_tokens: int  # In a query that asks for hidden states.

    def layers_at(self, depths: Sequence[float]) -> list[int]:
        """`depths` are shares of the model's whole depth."""
        return sorted({max(round(self.layers * share), 1) for share in depths})


@dataclass(frozen=True)
class ModelInfo:
    name: str
    max_tokens: int  # Of a prompt and all that follows it.
    vocab_size: int
    precision: str  # Such as "float32", with the quantisation if there is one: "bfloat16 gptq".
    hidden: HiddenShape | None = None  # None if it cannot read hidden states.
    thought_markers: tuple[str, str] | None = None  # The texts around a thought, if it knows them.
    pass_tokens: int = 2048  # That it computes at once.
    max_sequences: int = 256  # That it generates at once.
    fingerprint: str | None = None  # Of the weights, in any precision. None if it cannot see them.
    vision: Vision | str = "this service reads only text"  # Or why it has none.


class ToolSyntax(Protocol):
    """A way to write calls to one request's tools. Its methods are slow: use a thread."""

    def grammar(self, required: bool) -> dict[str, Any] | None:
        """The format of a structural tag, or None if this syntax has none."""

    def calls(self, text: str, typed: bool) -> tuple[str, list[tuple[str, str]]]:
        """The text that is not a call, and each call's name and JSON arguments. Unless
        `typed`, no value is converted to its schema's type."""


class Engine(Protocol):
    """One model. A failure that a user can act on is a `ScorerError`."""

    info: ModelInfo
    tokenizer: Tokenizer

    async def read(self, query: Query) -> QueryResult:
        """Cancelling the call drops its remaining work."""

    def generate(self, prompt: list[int], sampling: Sampling) -> AsyncGenerator[Step, None]:
        """Closing the generator drops the remaining work."""

    async def validate_grammar(self, grammar: str) -> str | None:
        """Why the engine cannot generate by this structural tag, if there is a reason."""

    def tool_syntax(self, tools: list[dict[str, Any]]) -> ToolSyntax | None:
        """The model's own way to call these tools, if the engine knows it."""

    def plain_tool_syntax(self, tools: list[dict[str, Any]]) -> ToolSyntax:
        """JSON between tags, as `text/as_plain_text.py` describes it to a model."""

    def check_health(self) -> None:
        """Raises `Unavailable`, with the cause, if the engine cannot serve now."""

    async def stopped(self) -> str:
        """Waits until the engine has stopped for good, and returns the cause."""

    async def close(self) -> None: ...


@dataclass(frozen=True)
class ProxyRequest:
    """One of OpenAI's requests, for another server."""

    body: dict[str, Any]
    prompts: list[list[int]]  # What the model is to read. Empty for a chat with no template here.
    top_logprobs: int | None  # As in `Sampling`.
    shaped: bool  # By a grammar, perhaps.
    cache_salt: str  # As in `Query`.

    @property
    def is_chat(self) -> bool:
        return "messages" in self.body


@runtime_checkable
class Proxy(Protocol):
    """An engine that is also this answers OpenAI's requests whole, and is not asked to generate."""

    def proxy(self, request: ProxyRequest) -> AsyncGenerator[dict[str, Any], None]:
        """The reply, or the events of a stream. A choice's `logprobs`, if they were asked for, are
        a list of `Token`. Closing the generator drops the remaining work."""
