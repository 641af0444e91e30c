"""A scripted service, for faults and for more rows than a model could score in a test."""

import json
import math
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from scorer.tasks.outline import outline_of


def reply(logprobs, model="stand-in"):
    """The score that has these logprobs, by label."""
    peak = max(logprobs.values())
    total = sum(math.exp(value - peak) for value in logprobs.values())
    shares = {label: math.exp(value - peak) / total for label, value in logprobs.items()}
    entries = [
        {"candidate": label, "probability": shares[label], "logprob": value}
        | {"first_token_logprob": value, "is_greedy": False, "tokens": []}
        for label, value in logprobs.items()
    ]
    usage = {"prompt_tokens": 1, "candidate_tokens": 2, "computed_tokens": 1, "cached_tokens": 0}
    return {
        "id": "score-0",
        "object": "score",
        "model": model,
        "choice": max(shares, key=shares.get),
        "probabilities": shares,
        "candidate_mass": 1.0,
        "separator": " ",
        "candidates": entries,
        "usage": usage,
        "warnings": [],
    }


def refusal(message, kind="server_error", code=None):
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


class Page(int):
    """A status that comes with a proxy's HTML."""


class StandIn:
    """Scores each item the same. `fault(items)` may return a status to refuse a batch with, a
    `Page`, or "drop" to close the connection, and `error(item)` an error for one item. `scored`
    holds the items that were answered. On other routes, the body is the one item.
    `answer(item, task)` may return another score."""

    def __init__(self):
        self.model, self.scored, self.fault = "stand-in", [], lambda items: None
        self.precision, self.error, self.posts = None, lambda item: None, []
        self.tasks, self.sent_tasks, self.answer = {}, [], lambda item, task: None
        self.fingerprint, self.bodies = None, []
        self.logprobs = {"negative": -1.0, "positive": -2.0}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.script = self
        self._server.handle_error = lambda *_: None  # Tests kill their clients.
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        script = self.server.script
        if self.path == "/v1/tasks":
            outlines = [outline_of(name, task) for name, task in script.tasks.items()]
            self._send(200, {"data": msgspec.to_builtins(outlines)})
            return
        told = {
            "id": script.model,
            "precision": script.precision,
            "fingerprint": script.fingerprint,
        }
        self._send(200, {"data": [{k: v for k, v in told.items() if v is not None}]})

    def do_POST(self):
        script = self.server.script
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        script.posts.append((self.path, self.headers["Authorization"]))
        items = body.get("items", [body])
        if (fault := script.fault(items)) == "drop":
            self.close_connection = True
        elif fault:
            self._send(fault, refusal(f"Scripted {fault}, for {self.headers['Authorization']}."))
        else:
            script.scored += items
            script.bodies.append(body)
            score = reply(script.logprobs, script.model)
            if "logprob_token_ids" in body.get("task", ()):
                score["token_id_logprobs"] = [-1.0] * len(body["task"]["logprob_token_ids"])
            script.sent_tasks.append(task := body.get("task"))
            data = [script.error(item) or script.answer(item, task) or score for item in items]
            self._send(200, {"object": "list", "data": data} if "items" in body else data[0])

    def _send(self, status, data):
        body = b"<html>Oops</html>" if isinstance(status, Page) else json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
