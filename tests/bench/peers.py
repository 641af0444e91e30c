"""The contestants. Each turns a request into its candidates' logprobs."""

import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from importlib.metadata import packages_distributions, version
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from tests.support.reference import naive_join
from tests.support.server import START_SECONDS


class Http:
    """A bare client with one connection, so that its own cost stays out of the figures."""

    def __init__(self, url):
        self._address = urlsplit(url).netloc
        self._connection = http.client.HTTPConnection(self._address, timeout=900)

    def post(self, path, body):
        for retry in (False, True):
            try:
                self._connection.request(
                    "POST", path, json.dumps(body).encode(), {"content-type": "application/json"}
                )
                response = self._connection.getresponse()
                break
            except (ConnectionError, http.client.RemoteDisconnected):
                self._connection.close()  # The server dropped it while it was idle.
                if retry:
                    raise
        reply = json.loads(response.read())
        assert response.status == 200, reply
        self.headers = response.headers
        return reply


def peak_gib(pid, field="VmHWM"):
    """Summed over a process and its children, so that shared pages count more than once."""
    owner = psutil.Process(pid)
    kib = 0
    for process in (owner, *owner.children(recursive=True)):
        status = Path(f"/proc/{process.pid}/status").read_text()
        kib += int(status.partition(f"{field}:")[2].split()[0])
    return kib / 2**20


class Scorer:
    def __init__(self, url):
        self.http = Http(url)

    def prepare(self, request):
        return request

    def __call__(self, request):
        self.reply = self.http.post("/v1/score", request)
        return [entry["logprob"] for entry in self.reply["candidates"]]


class VllmClient:
    """Its prompts are encoded before the clock starts, which only helps it."""

    def __init__(self, url, tokenizer):
        self.http, self._tokenizer = Http(url), tokenizer

    def prepare(self, request):
        return naive_join(self._tokenizer, request["prompt"], request["candidates"])

    def __call__(self, prepared):
        context, candidates = prepared
        body = {"max_tokens": 1, "temperature": 0, "return_tokens_as_token_ids": True}
        if all(len(tokens) == 1 for tokens in candidates):
            ids = [token for (token,) in candidates]
            body |= {"prompt": context, "logprobs": len(ids), "logprob_token_ids": ids}
            top = self.http.post("/v1/completions", body)["choices"][0]["logprobs"]["top_logprobs"]
            return [top[0][f"token_id:{token}"] for token in ids]
        body |= {"prompt": [context + tokens for tokens in candidates], "echo": True, "logprobs": 0}
        choices = sorted(
            self.http.post("/v1/completions", body)["choices"], key=lambda c: c["index"]
        )
        return [sum(c["logprobs"]["token_logprobs"][len(context) : -1]) for c in choices]


class VllmServer:
    """vLLM's own server, with the settings that help scorer wherever it can take them."""

    def __init__(self, model, dtype, on_cpu, more_flags=()):
        self._folder = tempfile.TemporaryDirectory()
        folder = Path(self._folder.name)
        if "vllm" not in (builds := packages_distributions()["vllm"]):
            # The CPU build has another package name, and the server looks itself up as `vllm`.
            info = folder / f"vllm-{version(builds[0])}+cpu.dist-info"
            info.mkdir()
            (info / "METADATA").write_text(
                f"Metadata-Version: 2.1\nName: vllm\nVersion: {version(builds[0])}+cpu\n"
            )
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        flags = [
            f"--dtype={dtype}",
            "--host=127.0.0.1",
            f"--port={self._port}",
            "--max-model-len=2048",
            "--disable-uvicorn-access-log",
            *more_flags,
        ]
        env = {
            "PYTHONPATH": str(folder),
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        if on_cpu:
            flags += ["--enforce-eager", "--block-size=32", "--kv-cache-memory-bytes=1G"]
            env |= {
                "VLLM_CPU_NUM_OF_RESERVED_CPU": "0",
                "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # No separate worker process.
                "VLLM_WORKER_MULTIPROC_METHOD": "fork",  # Its engine need not import vLLM again.
                "MALLOC_MMAP_THRESHOLD_": str(2**29),
                "MALLOC_TRIM_THRESHOLD_": str(2**29),
            }
        else:
            flags += ["--gpu-memory-utilization=0.3"]
        self._log = folder / "log"
        with self._log.open("w") as log:
            command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model, *flags]
            self.process = subprocess.Popen(command, env=os.environ | env, stdout=log, stderr=log)

    def wait(self):
        deadline = time.monotonic() + START_SECONDS
        while "Application startup complete" not in (log := self._log.read_text()):
            assert self.process.poll() is None and time.monotonic() < deadline, log[-3000:]
            time.sleep(0.5)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(60)
        self._folder.cleanup()


class InProcess:
    """A `SharedPrefix` as a contestant. Its prompts too are encoded before the clock starts."""

    def __init__(self, scoring, tokenizer):
        self.scoring, self._tokenizer = scoring, tokenizer

    def prepare(self, request):
        return naive_join(self._tokenizer, request["prompt"], request["candidates"])

    def __call__(self, prepared):
        context, candidates = prepared
        return self.scoring.score([context], candidates)[0]
