"""The contestants. Each turns a request into its candidates' logprobs."""

import copy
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
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.reference import naive_join
from tests.support.server import START_SECONDS, Server

RELEASE = "90179da"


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


class Release(Server):
    """The last release, from git, in this environment."""

    def __init__(self, model, *flags):
        self._source = tempfile.TemporaryDirectory()
        archive = subprocess.check_output(["git", "archive", RELEASE, "scorer"])
        subprocess.run(["tar", "-x", "-C", self._source.name], input=archive, check=True)
        super().__init__(model, *flags, cwd=self._source.name)  # `python -m` looks there first.

    def stop(self):
        super().stop()
        self._source.cleanup()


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

    def __init__(self, model, dtype, on_cpu):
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


class Transformers:
    """In process. It keeps a preamble's cache between requests, and shares the prompt's cache
    across one batch of candidates. Its prompts too are encoded before the clock starts."""

    def __init__(self, model, dtype, device):
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.model = AutoModelForCausalLM.from_pretrained(model, dtype=getattr(torch, dtype)).to(
            device
        )
        self.preamble = 0
        self._saved = ([], None)

    def prepare(self, request):
        return naive_join(self.tokenizer, request["prompt"], request["candidates"])

    def _run(self, rows, cache, keep):
        ids = torch.tensor(rows, device=self.model.device)
        output = self.model(ids, past_key_values=cache, logits_to_keep=keep)
        return output.logits.log_softmax(-1, dtype=torch.float32), output.past_key_values

    @torch.inference_mode()
    def __call__(self, prepared):
        context, candidates = prepared
        start = context[: self.preamble]
        if start != self._saved[0]:
            self._saved = (start, self._run([start], None, 1)[1] if start else None)
        first, cache = self._run([context[len(start) :]], copy.deepcopy(self._saved[1]), 1)
        totals = first[0, 0, [tokens[0] for tokens in candidates]].tolist()
        if width := max(map(len, candidates)) - 1:
            cache.reorder_cache(torch.zeros(len(candidates), dtype=torch.long))
            rest, _ = self._run(
                [(tokens + [0] * width)[:width] for tokens in candidates], cache, width
            )
            for row, tokens in enumerate(candidates):
                totals[row] += rest[row, range(len(tokens) - 1), tokens[1:]].sum().item()
        return totals
