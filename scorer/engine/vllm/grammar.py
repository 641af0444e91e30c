"""Compiles each new grammar in a throw-away process before the engine sees it.

The compiler is native code that cannot be interrupted. In the engine, a schema that made it crash
or run for minutes would harm every other request.
"""

import asyncio
import hashlib
import os
import re
import resource
import signal
from collections import deque
from functools import cached_property
from typing import Any, NoReturn

import psutil

from scorer.runtime.cache_scope import cache_salt

# Processor time, so that a busy machine refuses no more than an idle one.
_PARSE_SECONDS = 0.5  # vLLM parses the grammar again, on the event loop.
_COMPILE_SECONDS = 5.0
_WALL_SECONDS = 60
_MEMORY_BYTES = 2**31
_PASSED = b"\0"
_LOG_PREFIX = re.compile(r"\[[\d:]+\] \S+:\d+: (Check failed: .*? is false: )?")


class GrammarTrial:
    def __init__(self, hf_tokenizer: Any, vocab_size: int) -> None:
        self._hf_tokenizer = hf_tokenizer
        self._vocab_size = vocab_size
        self._passed: deque[bytes] = deque(maxlen=1024)
        self._turns = asyncio.Semaphore(2)

    @cached_property
    def _compiler(self) -> Any:
        import xgrammar

        vocabulary = xgrammar.TokenizerInfo.from_huggingface(
            self._hf_tokenizer, vocab_size=self._vocab_size
        )
        return xgrammar.GrammarCompiler(vocabulary, max_threads=1)

    async def objection(self, grammar: str) -> str | None:
        """Why the engine must not be given this structural tag, if there is a reason."""
        digest = hashlib.sha256(f"{cache_salt()} {grammar}".encode()).digest()
        if digest in self._passed:
            return None
        async with self._turns:
            compiler = await asyncio.to_thread(lambda: self._compiler)
            reader, writer = os.pipe()
            if not (child := os.fork()):
                _compile_and_exit(compiler, grammar, writer)
            os.close(writer)
            try:
                verdict = await asyncio.shield(asyncio.to_thread(_await_verdict, reader))
            finally:  # Even if its client has left, this turn ends before the next begins.
                os.kill(child, signal.SIGKILL)
                await asyncio.shield(asyncio.to_thread(os.waitpid, child, 0))
        if verdict == _PASSED:
            self._passed.append(digest)
            return None
        reason = _LOG_PREFIX.sub("", verdict.decode(errors="replace"))
        return " ".join(reason.split())[:300] or "it is too complex to compile"


def _compile_and_exit(compiler: Any, grammar: str, writer: int) -> NoReturn:
    try:
        import xgrammar

        memory = psutil.Process().memory_info().vms + _MEMORY_BYTES
        if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.alarm(_WALL_SECONDS)
        signal.setitimer(signal.ITIMER_PROF, _PARSE_SECONDS)
        xgrammar.Grammar.from_structural_tag(grammar)
        signal.setitimer(signal.ITIMER_PROF, _COMPILE_SECONDS)
        compiler.compile_structural_tag(grammar)
        os.write(writer, _PASSED)
    except Exception as error:
        os.write(writer, str(error)[:1000].encode(errors="replace"))
    finally:
        os._exit(0)


def _await_verdict(reader: int) -> bytes:
    try:
        return os.read(reader, 4096)
    finally:
        os.close(reader)
