"""Flags that `scorer serve` does not know reach vLLM as they were typed."""

import pytest
from click.testing import CliRunner

from scorer.cli import main


@pytest.mark.parametrize(
    "flags", [["-cc.cudagraph_capture_sizes=[1,2]"], ["-cc.cudagraph_mode", "NONE", "-tp", "1"]]
)
def test_a_flag_with_one_dash_is_passed_on_whole(flags, monkeypatch):
    served = []
    monkeypatch.setattr("scorer.server.process.serve", served.append)
    CliRunner().invoke(main, ["serve", *flags, "--port=1"])
    assert [(each.vllm_args, each.port) for each in served] == [(tuple(flags), 1)]


@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_help_is_still_there(flag):
    assert "--max-model-len" in CliRunner().invoke(main, ["serve", "-tp", "1", flag]).output
