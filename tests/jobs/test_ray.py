"""`scorer batch --ray`, on a Ray of its own that stays on loopback."""

import ipaddress
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from scorer.errors import ScorerError
from scorer.jobs.ray.cluster import private_ray_environment, worker_share
from tests.support.jobs import SENTIMENT, command, lines_of, run, write_reviews
from tests.support.waiting import eventually

ROWS = 3000
SERVE = ["-m", "scorer", "serve"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture
def cluster():
    port = free_port()
    # Not under tmp_path, which is too long for the path of a socket.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        hub = os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
        env = os.environ | private_ray_environment(Path(home)) | {"HF_HOME": hub}
        start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"]
        start += [f"--port={port}", "--node-ip-address=127.0.0.1", f"--temp-dir={home}"]
        start += ["--num-cpus=2", "--num-gpus=0", "--object-store-memory=100000000"]
        start += ["--include-dashboard=false", "--disable-usage-stats", "--no-monitor"]
        start += [f"--ray-client-server-port={free_port()}", "--dashboard-agent-listen-port=0"]
        log = Path(home, "log")
        with log.open("w") as file:
            head = psutil.Popen(
                start, env=env | {"PYTHONUNBUFFERED": "1"}, stdout=file, stderr=file
            )
        try:
            eventually(lambda: "runtime started" in log.read_text() or head.poll() is not None, 300)
            assert head.poll() is None, log.read_text()
            yield head, f"127.0.0.1:{port}", env
        finally:
            family = [head, *head.children(recursive=True)] if head.poll() is None else []
            if family:
                head.terminate()
            for process in psutil.wait_procs(family, timeout=5)[1]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def engines_under(head):
    found = []
    for process in head.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            # vLLM's own process is a fork of the service, with the same command line.
            if process.cmdline()[1:4] == SERVE != process.parent().cmdline()[1:4] and any(
                connection.status == "LISTEN" for connection in process.net_connections()
            ):
                found.append(process)
    return found


def outside_addresses(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for connection in process.net_connections():
                for end in filter(None, (connection.laddr, connection.raddr)):
                    if not ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback:
                        found.append((process.cmdline(), end))
    return found


@pytest.mark.sweep
def test_a_job_outlives_a_killed_worker(cluster, qwen3, tmp_path):
    head, address, env = cluster
    rows, out = write_reviews(tmp_path / "in.csv", ROWS), tmp_path / "out.jsonl"
    job = ["batch", rows, "--task", SENTIMENT, "--output", out]
    small = {"SCORER_VLLM_ARGS": "--kv-cache-memory-bytes=100000000", "SCORER_MAX_MODEL_LEN": "256"}
    with psutil.Popen(
        command(*job, "--ray", address, "--workers=2", "--model", qwen3.model),
        env=env | small,
        stderr=subprocess.PIPE,
        text=True,
    ) as driver:
        try:
            eventually(
                lambda: driver.poll() is not None or (out.exists() and out.stat().st_size), 300
            )
            assert driver.poll() is None, driver.stderr.read()
            # Paused, so that one engine cannot finish the job while the other still loads.
            driver.suspend()
            eventually(lambda: len(engines_under(head)) == 2, 300)
            assert outside_addresses([driver, head, *head.children(recursive=True)]) == []
            victim = engines_under(head)[0]
            victim.parent().kill()
            assert out.read_bytes().count(b"\n") < ROWS / 2
            driver.resume()
            said = driver.communicate(timeout=300)[1]
        finally:
            if driver.poll() is None:
                driver.kill()
    assert driver.returncode == 0 and "Lost a Ray worker" in said, said
    eventually(lambda: not engines_under(head), 30)
    assert not victim.is_running()

    lines = lines_of(out)
    assert [(line["row"], line["input_id"]) for line in lines] == [
        (n, f"r{n}") for n in range(1, ROWS + 1)
    ]
    # Without Ray, the same output resumes and the same numbers come out.
    out.write_bytes(b"".join(out.read_bytes().splitlines(keepends=True)[:-50]))
    assert run(*job, "--url", qwen3.url).exit_code == 0
    for again, first in zip(lines_of(out), lines, strict=True):
        assert again["probabilities"] == pytest.approx(first["probabilities"], abs=1e-5)


def test_workers_share_the_cluster():
    assert worker_share([{"CPU": 16}, {"CPU": 8}, {}], 3) == {"num_cpus": 8}
    assert worker_share([{"CPU": 4}, {"CPU": 8, "GPU": 2}], 2) == {"num_gpus": 1, "num_cpus": 1}
    with pytest.raises(ScorerError, match="needs as many GPUs; Ray has 2"):
        worker_share([{"CPU": 8, "GPU": 2}], 3)


@pytest.mark.parametrize(
    ("flags", "said"), [(["--workers=2"], "needs --ray"), (["--ray=local"], "loads --model")]
)
def test_flags_that_need_each_other(flags, said, tmp_path):
    result = run("batch", tmp_path / "in.csv", "--output", tmp_path / "out.jsonl", *flags)
    assert result.exit_code == 2 and said in result.stderr
