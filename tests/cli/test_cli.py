"""`scorer score`, and the ways that `scorer serve` can fail to start."""

import json
import os
import socket
import subprocess
import sys

import pytest

from tests.support.forks import run_forked
from tests.support.server import SMOL

FRANCE = ["The capital of France is", "Paris", "London", "New York"]


def scorer(*args, prelude="pass", env=None):
    code = f"import sys; {prelude}; from scorer.cli import main; main()"
    return subprocess.run(
        [sys.executable, "-c", code, *args],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | (env or {}),
    )


def complaint(result):
    assert result.returncode != 0 and "Traceback" not in result.stderr, result.stderr
    assert len(result.stderr.splitlines()) < 12
    return result.stderr


def test_score_prints_a_table_or_json(tree):
    paris = scorer("score", *FRANCE, "--url", tree.url).stdout.splitlines()[1]
    assert paris.split() == ["99.78%", "-0.756", "█" * 30, "Paris"]
    assert (
        json.loads(scorer("score", *FRANCE, "--url", tree.url, "--json").stdout)["choice"]
        == "Paris"
    )


def test_no_service_names_both_remedies():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        said = complaint(
            scorer("score", *FRANCE, "--url", f"http://127.0.0.1:{unused.getsockname()[1]}")
        )
    assert "scorer serve" in said and "--model" in said


def test_a_busy_port_is_named_and_flags_are_variables():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = str(busy.getsockname()[1])
        assert f"Port {port} is in use" in complaint(scorer("serve", env={"SCORER_PORT": port}))


def test_help_and_a_missing_vllm_need_no_torch():
    without = "sys.modules.update(vllm=None, torch=None, transformers=None)"
    assert "serve" in scorer("--help", prelude=without).stdout
    assert "make install" in complaint(scorer("serve", "--port=0", prelude=without))


@pytest.mark.sweep
def test_an_unknown_model_is_named():
    offline = "import huggingface_hub; huggingface_hub.constants.HF_HUB_OFFLINE = True"
    result = run_forked("scorer", "serve", "--port=0", "--model=nobody/nothing", prelude=offline)
    assert "Cannot find the model 'nobody/nothing'" in complaint(result)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--kv-cache-memory-bytes=100000G"], "Not enough memory"),
        (["--speculative-config", '{"method": "ngram"}'], "Speculative decoding"),
        (["--logprobs-mode=processed_logprobs"], "--logprobs-mode"),
        (["--no-such-flag"], "--no-such-flag"),
    ],
)
def test_settings_that_cannot_work_are_refused(flags, said):
    from scorer.engine.vllm.engine_args import engine_arguments
    from scorer.errors import ScorerError
    from scorer.settings import Settings

    with pytest.raises(ScorerError, match=said):
        engine_arguments(SMOL, Settings(vllm_args=tuple(flags)))
