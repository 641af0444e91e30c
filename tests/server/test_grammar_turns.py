"""Requests that leave while their schema compiles."""

import asyncio
import os
import time

import psutil
import pytest

from scorer.engine.vllm import grammar

pytestmark = pytest.mark.sweep


def test_no_compiler_outlives_its_request(monkeypatch):
    def never_done(*_):
        time.sleep(60)
        os._exit(0)

    monkeypatch.setattr(grammar, "_compile_and_exit", never_done)
    monkeypatch.setattr(grammar.GrammarTrial, "_compiler", None)
    others = set(psutil.Process().children())

    def compilers():
        return set(psutil.Process().children()) - others

    async def abandon_in_turn():
        trial, seen = grammar.GrammarTrial(None, 0), set()
        requests = [asyncio.create_task(trial.objection(str(n))) for n in range(5)]
        for number, request in enumerate(requests):
            while len(seen := seen | compilers()) < min(number + 2, len(requests)):
                await asyncio.sleep(0.01)
            assert len(compilers()) <= 2
            request.cancel()
            await asyncio.wait([request])

    asyncio.run(abandon_in_turn())
    assert not compilers()
