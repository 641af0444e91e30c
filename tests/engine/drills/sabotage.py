"""Breaks the worker in one way after another, and reports what the engine made of each."""

import asyncio
import json
import logging
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import msgspec
import torch

from scorer.engine.factory import start_engine
from scorer.engine.interface import Query
from scorer.engine.trie import Trie
from scorer.errors import ScorerError
from scorer.settings import Settings


def break_worker(worker, fault):
    """Runs in the worker, and undoes the fault before."""
    from scorer.engine.forward import attention, layers, recurrence, recurrent_store, runner
    from scorer.engine.vllm.worker import mixers, model

    vars(worker).pop("faults", ExitStack()).close()
    worker.faults = ExitStack()
    enter = worker.faults.enter_context

    def before(owner, name, change):
        original = getattr(owner, name)
        enter(patch.object(owner, name, lambda *given: original(*change(*given))))

    def with_span(change):
        def changed(self, span, *rest):
            return self, msgspec.structs.replace(span, **change(span)), *rest

        before(attention.SpanAttention, "__init__", changed)

    def with_window(change):
        def changed(self, span, window, *rest):
            return self, span, window and change(window), *rest

        before(attention.SpanAttention, "__init__", changed)

    def in_a_line(run, *rest):
        run.parents = list(range(-1, len(run.parents) - 1))
        return run, *rest

    def all_but_the_last(config):
        return mixers.find_mixers(config)[:-1]

    def run_out(*_):
        raise torch.OutOfMemoryError("out of memory")

    if fault == "siblings are visible":
        with_span(lambda span: {"ends": [len(span.local)] * len(span.local)})
    elif fault == "a stored token is skipped":
        with_span(lambda span: {"prefix": span.prefix[:-4]})
    elif fault == "the window is one too long":
        with_window(lambda window: window + 1)
    elif fault == "the window is ignored":
        with_window(lambda window: None)
    elif fault == "the recurrence runs through siblings":
        before(recurrence.Run, "prepare", in_a_line)
    elif fault == "stored states are not resumed":
        before(
            recurrent_store.RecurrentPlan,
            "__init__",
            lambda self, lineage, *rest: (
                self,
                msgspec.structs.replace(lineage, resumes={}),
                *rest,
            ),
        )
    elif fault == "the recurrence gives zeros":
        before(
            layers.GatedDelta, "plain", lambda s, plan, given, *rest: (s, plan, 0 * given, *rest)
        )
    elif fault == "the attention's scale is wrong":
        before(layers, "attend", lambda spans, query, *rest: (spans, 2 * query, *rest))
    elif fault == "a layer is not hooked":
        enter(patch.object(model, "find_mixers", all_but_the_last))
    elif fault == "a layer is of an unknown kind":
        enter(patch.dict(mixers._MIXERS, clear=True))
    elif fault == "the tree code cannot be imported":
        enter(patch.dict(sys.modules, {runner.__name__: None}))
    elif fault == "out of memory":
        enter(patch.object(model.VllmModel, "forward", run_out))
    elif fault == "the sampler is not mended":
        sampler = worker.model_runner.sampler
        enter(patch.object(sampler, "forward", type(sampler).forward.__get__(sampler)))
    else:
        assert fault == "none", fault


async def outcomes(model, dtype, faults):
    from scorer.engine.vllm.sampler_check import check_sampler
    from scorer.engine.vllm.tree_setup import TreePassRefused, open_tree_pass
    from scorer.engine.vllm.worker.extension import ScorerWorker

    ScorerWorker.break_worker = break_worker  # The engine's process is forked from this one.
    flags = ("--kv-cache-memory-bytes=200000000",)
    settings = Settings(model, dtype=dtype, pass_tokens=64, vllm_args=flags)
    engine = await start_engine(settings)
    connection, found = engine.connection, {}

    async def spoilt_by_cache(read, query):
        other = [token + 1 for token in query.context] if connection.reads_cache else query.context
        return await read(replace(query, context=other))

    try:
        query = Query(list(range(100, 140)), Trie([(5, 6), (7,)]))
        with patch.object(logging.getLogger("scorer.engine.vllm.engine"), "warning") as warning:
            await connection.call_worker("break_worker", "out of memory")
            paths = [(await engine.read(query)).path]
            await connection.call_worker("break_worker", "none")
            paths.append((await engine.read(query)).path)
        found["out of memory"] = [*paths, warning.call_args.args[0] % warning.call_args.args[1:]]
        with patch.object(engine.portable, "read", partial(spoilt_by_cache, engine.portable.read)):
            await open_tree_pass(connection, engine.portable, settings)
        found["reads a faulty cache"], connection.reads_cache = connection.reads_cache, True
        for fault in faults:
            await connection.call_worker("break_worker", fault)
            try:
                await check_sampler(connection)
                await open_tree_pass(connection, engine.portable, settings)
                found[fault] = "opened"
            except (TreePassRefused, ScorerError) as refusal:
                found[fault] = str(refusal)
    finally:
        await engine.close()
    return found


if __name__ == "__main__":
    print(json.dumps(asyncio.run(outcomes(sys.argv[1], sys.argv[2], sys.argv[3:]))))
