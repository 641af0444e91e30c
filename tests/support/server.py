"""A real `scorer serve` process on a free loopback port."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from scorer.runtime.parent_watch import owner_environment
from tests.support.forks import Forked

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
GPT2 = "openai-community/gpt2"
START_SECONDS = 900  # A first start downloads the model.


class Server:
    """Starts loading at once and waits at first use, so that several can load side by side."""

    def __init__(self, model, *flags, api_key=None, env=None):
        self.model = str(model)
        self.api_key = api_key
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        self.cache = Path(self._folder.name, "cache")  # Never the user's own.
        self._http = None
        self._log.touch()
        own = {"SCORER_CACHE_DIR": str(self.cache), **owner_environment(), **(env or {})}
        own |= {"SCORER_API_KEY": api_key} if api_key else {}
        self.process = self._start(["serve", "--port=0", f"--model={model}", *flags], own)

    def _start(self, arguments, env):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SCORER_")}
        with self._log.open("w") as log:
            command = [sys.executable, "-m", "scorer", *arguments]
            return subprocess.Popen(command, env=inherited | env, stdout=log, stderr=log)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def url(self):
        deadline = time.monotonic() + START_SECONDS
        while not (ready := re.search(r"Ready at (\S+)", self.log)):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log
            time.sleep(0.05)
        return ready[1]

    @property
    def http(self):
        if self._http is None:
            headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
            self._http = httpx.Client(base_url=self.url, headers=headers, timeout=600)
        return self._http

    def post(self, path, **body):
        response = self.http.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def score(self, **body):
        return self.post("/v1/score", **body)

    def refusal(self, path="/v1/score", status=400, **body):
        response = self.http.post(path, json=body)
        assert response.status_code == status, response.text
        error = response.json()["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return error

    def metric(self, series):
        found = re.search(rf"^{re.escape(series)} (\S+)$", self.http.get("/metrics").text, re.M)
        return float(found[1]) if found else 0.0

    def stop(self):
        if self._http:
            self._http.close()
        self.process.terminate()
        try:
            self.process.wait(60)
        except subprocess.TimeoutExpired:
            self.process.kill()
        self._folder.cleanup()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class ForkedServer(Server):
    """The same, without the wait for vLLM's import."""

    def __init__(self, *arguments, prelude="", **options):
        self._prelude = prelude  # Code that runs first.
        super().__init__(*arguments, **options)

    def _start(self, arguments, env):
        return Forked("scorer", arguments, [self._log] * 2, env, self._prelude)
