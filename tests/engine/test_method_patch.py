"""A pass leaves the model as it found it."""

import pytest

from scorer.engine.forward.model import patch_methods

pytestmark = pytest.mark.sweep


class Layer:
    def forward(self):
        return "the class's"


def test_each_method_returns_even_after_a_failure():
    plain, fused = Layer(), Layer()
    fused.forward = lambda: "its own"  # As vLLM's Transformers back end leaves a fused MLP.
    methods = [(layer, "forward", lambda: "ours") for layer in (plain, fused)]
    with pytest.raises(RuntimeError), patch_methods(methods):
        assert plain.forward() == fused.forward() == "ours"
        raise RuntimeError
    assert (plain.forward(), fused.forward()) == ("the class's", "its own")
    assert not vars(plain)
