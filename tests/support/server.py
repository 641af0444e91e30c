"""A real `scorer serve` process on a free loopback port."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from scorer.lifeline import owner_environment

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
START_SECONDS = 900  # A first start downloads the model.


class Server:
    """Starts loading at once and waits at first use, so that several can load side by side."""

    def __init__(self, model, *flags, api_key=None, env=None, cwd=None):
        self.model = str(model)
        self.api_key = api_key
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        self.cache = Path(self._folder.name, "cache")  # Never the user's own.
        self._http = None
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SCORER_")}
        inherited["SCORER_CACHE_DIR"] = str(self.cache)
        keys = {"SCORER_API_KEY": api_key} if api_key else {}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "scorer", "serve", "--port=0", f"--model={model}", *flags],
                env={**inherited, **owner_environment(), **keys, **(env or {})},
                cwd=cwd,
                stdout=log,
                stderr=log,
            )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def url(self):
        deadline = time.monotonic() + START_SECONDS
        while not (ready := re.search(r"Ready at (\S+)", self.log)):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log
            time.sleep(0.2)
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
