"""Hidden states read during the tree pass, against transformers'."""

import pytest

from tests.engine.drills import run_drill
from tests.support import families
from tests.support.reference import TOLERANCE
from tests.support.server import GPT2


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("family", "tolerance"), [("exaone4", TOLERANCE), ("gpt2", TOLERANCE), ("qwen3.5", 0.02)]
)
def test_a_shallow_pass_reads_them_and_leaves_nothing_for_a_full_one(tmp_path, family, tolerance):
    found = run_drill(
        "hidden_states", GPT2 if family == "gpt2" else families.build(family, tmp_path)[0]
    )
    assert found["states"] <= tolerance and found["logprob"] <= tolerance
    assert found["cached"] == [0, 20, 0]
