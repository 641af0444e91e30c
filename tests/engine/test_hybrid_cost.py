"""Hybrid models cannot use the tree pass, but must not pay much more than it would."""

import pytest

from tests.bench.workloads import WORKLOADS, floor


@pytest.mark.parametrize("name", WORKLOADS)
def test_computed_tokens_stay_within_twice_the_floor(hybrid, name):
    workload = WORKLOADS[name]
    # A preamble is recognised when it is seen for the second time.
    replies = [hybrid.score(**workload.request(f"{name}{n}")) for n in range(4)]
    for reply in replies[2:]:
        assert reply["usage"]["computed_tokens"] <= 2 * floor(reply, workload.preamble)
