"""The logprobs in a server's chat or completion, as whole `Token`s or an error.

vLLM's lists fall short in two ways. A chat's begins with the sampled token, in place of the last of
the likeliest. And on the V1 runner, anyone's read of ids in the same step replaces a list with
padding. So more alternatives are asked for than are wanted, and a short list is read again.
"""

from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from scorer.engine.interface import ProxyRequest, Query, QueryResult, Token
from scorer.engine.trie import Trie
from scorer.engine.upstream.dialect import FLOOR, too_unlikely
from scorer.engine.upstream.vllm_replies import token_id
from scorer.errors import ScorerError
from scorer.text.tokenizer import Tokenizer

_FEWEST = 3  # Padding has two entries. And for none, llama-server gives no logprobs at all.
_MOST = 20  # vLLM's default limit.

_Position = tuple[int, float | None, dict[int, float]]  # A token, its logprob, its alternatives.


class Generated:
    def __init__(
        self,
        request: ProxyRequest,
        tokenizer: Tokenizer,
        read: Callable[[Query], Awaitable[QueryResult]],
    ) -> None:
        self._request = request
        self._tokenizer = tokenizer
        self._read = read
        self._wanted = request.top_logprobs or 0
        self._asked = min(max(self._wanted + 1, _FEWEST), _MOST)
        self._tokens: dict[int, list[int]] = {}  # Of each choice, so far.

    def asking(self) -> dict[str, int]:
        if self._request.top_logprobs is None:
            return {}
        return {"top_logprobs" if self._request.is_chat else "logprobs": self._asked}

    async def with_tokens(self, reply: dict[str, Any]) -> dict[str, Any]:
        if self._request.top_logprobs is None:
            return reply
        for choice in reply.get("choices") or ():
            positions = list(_positions(choice.get("logprobs") or {}, self._tokenizer))
            if not positions and (choice.get("message") or {}).get("content"):
                raise _incomplete("sent no logprobs")
            choice["logprobs"] = [await self._token(choice["index"], *each) for each in positions]
        return reply

    async def _token(
        self, choice: int, token: int, logprob: float | None, others: dict[int, float]
    ) -> Token:
        before = self._tokens.setdefault(choice, [])
        if logprob is None and self._request.body.get("echo") and not before:
            before.append(token)
            return Token(token)
        if logprob is None or logprob <= FLOOR:
            raise too_unlikely(token)
        if self._falls_short(token, others):
            others = await self._read_again(choice, before)
        before.append(token)
        top = sorted(others.items(), key=lambda pair: (-pair[1], pair[0]))[: self._wanted]
        if (
            floors := [other for other, value in top if value <= FLOOR]
        ) and not self._request.shaped:
            raise too_unlikely(floors[0])
        return Token(token, logprob, top[: len(top) - len(floors)])

    def _falls_short(self, token: int, others: dict[int, float]) -> bool:
        if not self._wanted or len(others) < self._asked:
            return bool(self._wanted)
        intrudes = next(iter(others)) == token == min(others, key=others.__getitem__)
        return intrudes and len(others) == self._wanted

    async def _read_again(self, choice: int, before: list[int]) -> dict[int, float]:
        request, body = self._request, self._request.body
        if request.shaped or not request.prompts:  # A read would be of another distribution.
            raise _incomplete("sent too few of the likeliest tokens. Try again, or ask for fewer")
        prompt = [] if body.get("echo") else request.prompts[choice // body.get("n", 1)]
        query = Query(prompt + before, Trie([]), self._wanted, cache_salt=request.cache_salt)
        return dict((await self._read(query)).top)


def _positions(logprobs: dict[str, Any], tokenizer: Tokenizer) -> Iterator[_Position]:
    """llama-server's completions have a chat's shape, and its entries an `id`."""

    def id_of(entry: dict[str, Any]) -> int:
        return int(entry["id"]) if "id" in entry else token_id(entry["token"])

    for entry in logprobs.get("content") or ():
        if "id" in entry and b"\x80" <= tokenizer.token_bytes(entry["id"])[:1] < b"\xc0":
            raise _incomplete("gives no logprobs for a character that takes several tokens")
        others = {id_of(other): other["logprob"] for other in entry["top_logprobs"]}
        yield id_of(entry), entry["logprob"], others
    columns = (logprobs.get(name) or () for name in ("tokens", "token_logprobs", "top_logprobs"))
    for name, logprob, named in zip(*columns, strict=True):
        yield token_id(name), logprob, {token_id(n): value for n, value in (named or {}).items()}


def _incomplete(deed: str) -> ScorerError:
    return ScorerError(f"The upstream {deed}.", code="incomplete_logprobs")
