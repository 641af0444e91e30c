"""What a hybrid model computes, against the floor, on each path."""

import pytest

from tests.bench.workloads import WORKLOADS, floor
from tests.support import tiny_models
from tests.support.reference import reference_for
from tests.support.server import ForkedServer


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_tree_pass_computes_a_preamble_once(hybrid, name):
    workload = WORKLOADS[name]
    replies = [hybrid.score(**workload.request(f"{name}{n}")) for n in range(3)]
    for reply in replies[1:]:
        assert reply["usage"]["computed_tokens"] <= floor(reply, workload.preamble)


@pytest.mark.sweep
def test_the_portable_path_stays_within_twice_the_floor(tmp_path):
    flags = ("--kv-cache-memory-bytes=200000000", "--no-tree-pass")
    with ForkedServer(tiny_models.tiny_hybrid(tmp_path), *flags) as server:
        for name, workload in WORKLOADS.items():
            # A preamble is recognised when it is seen for the second time.
            requests = [workload.request(f"{name}{n}") for n in range(4)]
            replies = [server.score(**request) for request in requests]
            for reply in replies[2:]:
                assert reply["usage"]["computed_tokens"] <= 2 * floor(reply, workload.preamble)
            asked = requests[-1]
            reference_for(server.model).check(reply, asked["prompt"], asked["candidates"], 0.02)
