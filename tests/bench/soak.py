"""`make soak`: mixed load on loopback at twice capacity, with heavy requests among it."""

import argparse
import asyncio
import itertools
import json
import random
import sys
import time
from collections import Counter
from contextlib import suppress
from statistics import median

import httpx

from tests.bench.front_end import grows_too_fast, health_waits, memory_growth
from tests.bench.peers import peak_gib
from tests.support import heavy
from tests.support.reference import TOLERANCE, naive_join, reference_for
from tests.support.server import SMOL, Server
from tests.support.texts import words

CAPACITY = 16
CANDIDATES = [" river bank", " apple"]
MOST_GROWTH_GIB = 0.05
MOST_FRONT_END_MIB, MOST_HEALTH_SECONDS, MOST_REFUSAL_SECONDS = 300, 0.25, 1
BAD_BODIES = (b"{", b'{"prompt": 3}', b'{"prompt": "a", "candidates": [""]}', b"[" * 5000)


class Refused(Exception):
    """The service was full, and said so properly."""


class Soak:
    """Each public coroutine is one kind of request. It raises unless the answer is right."""

    def __init__(self, http):
        self.http, self.rng = http, random.Random(0)
        self.slowest_refusal = 0
        self._too_costly = itertools.cycle(heavy.refused().values())
        self._large = itertools.cycle(heavy.served().values())
        self._endless = itertools.cycle(heavy.endless().values())
        reference = reference_for(SMOL)
        # Several times what the store holds, so that prefixes are evicted all the time.
        self.scores = {}
        for n in range(64):
            prompt = words(30, n % 4) + words(5 + 2 * n, n + 4)
            context, candidates = naive_join(reference.tokenizer, prompt, CANDIDATES)
            self.scores[prompt] = [sum(reference.token_logprobs(context, c)) for c in candidates]
        self.chats = {}
        for n in range(6):
            content = f"Describe a{words(1, n)}."
            ids = reference.tokenizer.encode(
                reference.chat_text([{"role": "user", "content": content}])
            )
            self.chats[content] = []
            for _ in range(4):
                logprob, token = reference.next_logprobs(ids).max(0)
                self.chats[content].append(logprob.item())
                ids.append(token.item())

    def _prompts(self, count):
        return self.rng.sample(list(self.scores), count)

    async def _post(self, path, status=200, **options):
        response = await self.http.post(path, **options)
        if response.is_client_error:
            self.slowest_refusal = max(self.slowest_refusal, response.elapsed.total_seconds())
        _require_status(response, status)
        return response

    async def _post_heavy(self, request, status, **options):
        """Asks again at once, since the other clients would always have the free places."""
        for _ in range(50):
            with suppress(Refused):
                return await self._post(
                    request.path,
                    status,
                    content=request.content,
                    headers=request.headers,
                    **options,
                )
            await asyncio.sleep(0.1)
        raise Refused

    def _require_score(self, prompt, reply):
        _require_close([entry["logprob"] for entry in reply["candidates"]], self.scores[prompt])

    async def score(self):
        (prompt,) = self._prompts(1)
        response = await self._post("/v1/score", json={"prompt": prompt, "candidates": CANDIDATES})
        self._require_score(prompt, response.json())

    async def batch(self):
        prompts = self._prompts(4)
        body = {"items": [{"prompt": prompt} for prompt in prompts], "candidates": CANDIDATES}
        replies = (await self._post("/v1/score/batch", json=body)).json()["data"]
        for prompt, reply in zip(prompts, replies, strict=True):
            self._require_score(prompt, reply)

    def _chat_body(self, content, tokens):
        messages = [{"role": "user", "content": content}]
        return {
            "messages": messages,
            "max_tokens": tokens,
            "temperature": 0,
            "logprobs": True,
            "stream": True,
        }

    async def chat_stream(self):
        content = self.rng.choice(list(self.chats))
        response = await self._post("/v1/chat/completions", json=self._chat_body(content, 4))
        *chunks, last = (event.strip() for event in response.text.split("data: ")[1:])
        choices = [choice for chunk in chunks for choice in json.loads(chunk)["choices"]]
        entries = [
            entry for c in choices if c.get("logprobs") for entry in c["logprobs"]["content"]
        ]
        assert last == "[DONE]"
        _require_close([entry["logprob"] for entry in entries], self.chats[content])

    async def bad_input(self):
        response = await self._post("/v1/score", 400, content=self.rng.choice(BAD_BODIES))
        assert response.json()["error"]["message"]

    async def too_costly(self):
        request = next(self._too_costly)
        assert request.said in (await self._post_heavy(request, 400)).json()["error"]["message"]

    async def large(self):
        await self._post_heavy(next(self._large), 200)

    async def hang_up_on_endless(self):
        with suppress(httpx.TimeoutException):
            await self._post_heavy(next(self._endless), 200, timeout=3)

    async def hang_up_on_score(self):
        body = {"prompt": words(900, self.rng.random()), "candidates": CANDIDATES}
        try:
            await self._post("/v1/score", json=body, timeout=self.rng.uniform(0.05, 1))
        except httpx.TimeoutException:
            return

    async def hang_up_on_stream(self):
        async with self.http.stream(
            "POST", "/v1/chat/completions", json=self._chat_body("Go on.", 500)
        ) as response:
            if response.status_code != 200:
                await response.aread()
            _require_status(response, 200)


def _require_status(response, status):
    if response.status_code == 429:
        assert int(response.headers["retry-after"]) >= 1 and response.json()["error"]["message"]
        raise Refused
    assert response.status_code == status, response.text


def _require_close(found, expected):
    assert all(abs(a - b) <= TOLERANCE for a, b in zip(found, expected, strict=True)), (
        found,
        expected,
    )


async def run(server, seconds):
    counts, memory = Counter(), []
    async with httpx.AsyncClient(base_url=server.url, timeout=120) as http:
        soak = Soak(http)
        kinds = [soak.score] * 5 + [
            soak.batch,
            soak.chat_stream,
            soak.bad_input,
            soak.hang_up_on_score,
            soak.hang_up_on_stream,
        ]
        end = time.monotonic() + seconds

        async def client(kinds, pause=0):
            while time.monotonic() < end:
                kind = soak.rng.choice(kinds)
                try:
                    await kind()
                    counts[kind.__name__] += 1
                    await asyncio.sleep(pause)
                except Refused:
                    counts["refused with 429"] += 1
                    await asyncio.sleep(1)
                except Exception as error:
                    counts["WRONG"] += 1
                    print(f"{kind.__name__}: {error!r}"[:300], file=sys.stderr)

        async def watch_memory():
            while time.monotonic() < end:
                memory.append(peak_gib(server.process.pid, "VmRSS"))
                await asyncio.sleep(seconds / 100)

        await asyncio.gather(
            watch_memory(),
            client([soak.too_costly], pause=0.5),
            client([soak.large], pause=3),
            client([soak.hang_up_on_endless], pause=10),
            *(client(kinds) for _ in range(2 * CAPACITY)),
        )
    return counts, memory, soak.slowest_refusal


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="The length of the mixed load.")
    seconds = parser.parse_args().seconds
    with Server(SMOL, f"--max-in-flight={CAPACITY}", "--tree-cache-tokens=2400") as server:
        assert server.url
        grown = memory_growth(server)
        too_fast = grows_too_fast(server)  # First, while no freed memory can hide its growth.
        with health_waits(server) as health:
            counts, memory, refusal = asyncio.run(run(server, seconds))
            front_end = grown()
        time.sleep(2)
        left = server.metric("scorer_requests_in_flight") + server.metric("scorer_queued_tokens")
        unexpected = server.log.count(" ERROR ")
    # The first fifth fills the caches.
    fifth = len(memory) // 5
    early, late = median(memory[fifth : 2 * fifth]), median(memory[-fifth:])
    print(*(f"{name}: {count}" for name, count in sorted(counts.items())), sep="\n")
    print(
        f"wrong answers: {counts['WRONG']}; errors logged: {unexpected}; work left over: {left:g}"
    )
    print(
        f"memory, GiB: {memory[0]:.3f} at the start, {early:.3f} in the second fifth, {late:.3f} "
        "in the last"
    )
    print(
        f"longest wait for /health: {health.value:.3f} s; slowest refusal: {refusal:.3f} s; "
        f"the front end's peak: {front_end:.0f} MiB over its start"
    )
    faults = {
        "wrong answers": counts["WRONG"],
        "errors logged": unexpected,
        "work left over": left,
        "never overloaded": not counts["refused with 429"],
        "no heavy request got in": not (counts["too_costly"] and counts["large"]),
        "memory crept up": late - early > MOST_GROWTH_GIB,
        "the front end swelled": front_end > MOST_FRONT_END_MIB,
        "/health waited": health.value > MOST_HEALTH_SECONDS,
        "a refusal was slow": refusal > MOST_REFUSAL_SECONDS,
        f"worse than linear in {', '.join(too_fast)}": too_fast,
    }
    if failed := [name for name, found in faults.items() if found]:
        sys.exit(f"FAILED: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
