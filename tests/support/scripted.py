"""The real front end and tokenizer on an engine that computes nothing and counts its work."""

import asyncio
import dataclasses
import functools
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import uvicorn
import uvloop

from scorer.engine.interface import HiddenShape, ModelInfo, QueryResult, Step, Token
from scorer.server.access import Access
from scorer.server.process import http_config
from scorer.server.reloading import Current
from scorer.server.service import Service
from scorer.settings import Settings
from scorer.tasks.files import load_library
from scorer.text.tokenizer import Tokenizer
from tests.support.server import SMOL, Server

STUCK = " yellow"  # The engine keeps any prompt with this word until `engine.release` is set.
# For `task`: an engine without hidden states gives no verdict without it.
FITTED_GUARD = f"guard={Path(__file__).parents[1]}/tasks/stored/fitted-task-v1.toml"
_SMOL_FINGERPRINT = "7870655185941647"
_WORD, _LOGPROB = 1315, -12.345678901234567


@functools.cache
def smol_tokenizer():
    from transformers import PreTrainedTokenizerFast  # AutoTokenizer would import torch.

    return Tokenizer(PreTrainedTokenizerFast.from_pretrained(SMOL))


class CountingEngine:
    def __init__(self, max_tokens=8192, max_sequences=256):
        self.tokenizer = smol_tokenizer()
        self.info = ModelInfo(
            SMOL, max_tokens, 49152, precision="none", pass_tokens=512, max_sequences=max_sequences
        )
        self.tokens = 0
        self.salts = []
        self.waiting = []  # The queries and samplings that are stuck.
        self.release = threading.Event()
        (self._stuck,) = self.tokenizer.encode(STUCK)

    async def _begin(self, prompt, work):
        self.salts.append(work.cache_salt)
        if self._stuck in prompt:
            self.waiting.append(work)
            try:
                while not self.release.is_set():
                    await asyncio.sleep(0.05)
            finally:
                self.waiting.remove(work)

    async def read(self, query):
        await self._begin(query.context, query)
        self.tokens += len(query.context) + len(query.trie) - 1
        nodes = range(len(query.trie))
        return QueryResult(
            {node: dict.fromkeys(query.wanted(node), _LOGPROB) for node in nodes},
            dict.fromkeys(nodes, (_WORD, -1.0)),
            _top(query.top_k),
            computed_tokens=len(query.context),
        )

    async def generate(self, prompt, sampling):
        await self._begin(prompt, sampling)
        top = _top(sampling.top_logprobs or 0)
        read = [Token(i, _LOGPROB, top) for i in prompt] if sampling.prompt_logprobs else []
        self.tokens += len(read) + sampling.max_tokens
        for left in range(sampling.max_tokens, -1, -16):
            tokens = [Token(_WORD, _LOGPROB, top)] * min(left, 16)
            yield Step(tokens, "length" if left < 16 else None, read)
            read = []
            await asyncio.sleep(0)

    def check_health(self):
        pass


class HiddenStateEngine(CountingEngine):
    """Has hidden states of the model's shape, all zero."""

    def __init__(self, max_tokens=8192):
        super().__init__(max_tokens)
        self.info = dataclasses.replace(
            self.info,
            precision="float32",
            hidden=HiddenShape(30, 576, max_tokens),
            fingerprint=_SMOL_FINGERPRINT,
        )
        self.maps = []  # Each tap's weights.

    async def read(self, query):
        result = await super().read(query)
        width = self.info.hidden.width
        for wanted in query.state_requests:
            self.maps.append(wanted.weights)
            outputs = len(wanted.weights) // (4 * width) if wanted.weights else width
            rows = 1 if wanted.mean else wanted.stop - wanted.start
            result.hidden_states.append(np.zeros((rows, outputs), np.float32))
        return result


def _top(count):
    return [(_WORD + rank, _LOGPROB - rank) for rank in range(count)]


class _Scripted(Server):
    def __init__(self, url, engine, api_key):
        self._url, self.engine, self.api_key, self._http = url, engine, api_key, None

    @property
    def url(self):
        return self._url


@contextmanager
def scripted(engine=None, **flags):
    """A service in a thread of this process, with `Server`'s ways to call it."""
    settings, engine = Settings(drain_timeout=1, **flags), engine or CountingEngine()
    service = Service(settings, engine, load_library(settings.task))
    server = uvicorn.Server(http_config(Current(service, Access(settings))))
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        url = str(httpx.URL("http://127.0.0.1", port=listener.getsockname()[1]))
        thread = threading.Thread(target=lambda: uvloop.run(server.serve([listener])))
        thread.start()
        handle = _Scripted(url, engine, next(iter(settings.api_key), None))
        try:
            yield handle
        finally:
            engine.release.set()
            handle.http.close()
            server.should_exit = True
            thread.join()
