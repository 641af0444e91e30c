"""A real llama-server on loopback, and a scorer in front of an upstream."""

import os
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.gguf_file import write_gguf
from tests.support.server import SMOL, Server
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
LLAMA_SERVER = shutil.which(ROOT / ".llama" / "bin" / "llama-server") or shutil.which(
    "llama-server"
)
# Python imports this folder's `sitecustomize` as it starts.
NOT_LINUX = {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests/support/not_linux"), str(ROOT)])}


def metric(http, name):
    """A server's own count, summed over its labels."""
    values = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", http.get("/metrics").text, re.M)
    assert values, name
    return sum(map(float, values))


def scorer_on(url, *flags, **options):
    """With no torch or vLLM, and none of what only Linux has."""
    return Server(SMOL, f"--upstream={url}", *flags, env=NOT_LINUX, **options)


class LlamaProcess:
    """In float32 throughout. It keeps its port when it is started again."""

    key = "llama-key"

    def __init__(self, gguf, context=256):
        self.gguf, self._context = gguf, context
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        headers = {"Authorization": f"Bearer {self.key}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)
        self.start()

    def start(self, gguf=None):
        flags = f"--host 127.0.0.1 --port {self._port} --alias {SMOL} --api-key {self.key}"
        flags += f" -c {self._context} -ctk f32 -ctv f32 -fa off --metrics --offline"
        log = self.gguf.with_suffix(".log")
        with log.open("w") as file:
            self.process = subprocess.Popen(
                [LLAMA_SERVER, "-m", gguf or self.gguf, *flags.split()], stdout=file, stderr=file
            )

        def ready():
            assert self.process.poll() is None, log.read_text()
            try:
                return self.http.get("/health").is_success
            except httpx.TransportError:
                return False

        eventually(ready, 120)

    def computed_tokens(self):
        return metric(self.http, "llamacpp:prompt_tokens_total")

    def generated_tokens(self):
        return metric(self.http, "llamacpp:n_decode_total")

    def is_busy(self):
        return metric(self.http, "llamacpp:requests_processing") > 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.http.close()


@contextmanager
def llama_server_in(folder):
    if not LLAMA_SERVER:
        import pytest  # Here, because a benchmark uses this module.

        verdict = pytest.fail if os.environ.get("REQUIRE_LLAMA_SERVER") else pytest.skip
        verdict("llama-server is not installed, so it was NOT TESTED. .ci/run installs it.")
    gguf = write_gguf(SMOL, Path(folder, "smol.gguf"))
    try:
        with LlamaProcess(gguf) as server:
            yield server
    finally:
        gguf.unlink()
