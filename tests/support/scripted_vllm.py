"""Speaks as vLLM's server does, for the faults that a real one cannot be made to show."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tests.support.server import SMOL

BEST = 7


def logprob(prompt, token):
    return -0.5 if token == BEST else -4 - (sum(prompt) + token) % 97 / 10


class ScriptedVllm:
    """`fault(path, body)` may wait, or return a status or "drop". `edit(body, reply)` may change
    a completion. `seen` holds each POST's path, body and headers."""

    def __init__(self):
        self.tokenizer = Tokenizer.from_file(hf_hub_download(SMOL, "tokenizer.json"))
        self.reset()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.socket.listen(128)
        self._server.script = self
        self._server.handle_error = lambda *_: None  # scorer drops requests on purpose.
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def reset(self):
        self.card = {"id": SMOL, "owned_by": "vllm", "root": SMOL, "max_model_len": 512}
        self.logprob = logprob
        self.fault = lambda path, body: None
        self.edit = lambda body, reply: None
        self.stream = [b'data: {"choices": []}\n\n', b"data: [DONE]\n\n"]
        self.seen = []

    def reply(self, path, body):
        match path:
            case "/v1/models":
                return {"data": [self.card]}
            case "/tokenize":
                return {"tokens": self.tokenizer.encode(body["prompt"]).ids}
            case "/detokenize":
                return {"prompt": self.tokenizer.decode(body["tokens"], skip_special_tokens=False)}
            case "/v1/completions":
                reply = self._completion(body)
            case _:
                reply = {"choices": []}
        self.edit(body, reply)
        return reply

    def _completion(self, body):
        prompt = body["prompt"]

        def after(prefix, ids, count):
            return {i: self.logprob(prefix, i) for i in (BEST, *(ids or range(20, 19 + count)))}

        (token,) = body.get("allowed_token_ids", [BEST])
        steps = [
            after([*prompt, *[token] * step], body.get("logprob_token_ids"), body["logprobs"])
            for step in range(body.get("max_tokens", 1))
        ]
        named = [{f"token_id:{i}": value for i, value in step.items()} for step in steps]
        own = {"tokens": [f"token_id:{token}"] * len(steps)}
        own["token_logprobs"] = [step.get(token) for step in steps]
        choice = {"index": 0, "logprobs": own | {"top_logprobs": named}}
        if count := body.get("prompt_logprobs"):
            rows = [
                after(prompt[:n], None, count) | after(prompt[:n], [prompt[n]], 0)
                for n in range(1, len(prompt))
            ]
            entries = [{i: {"logprob": value} for i, value in row.items()} for row in rows]
            choice["prompt_logprobs"] = [None, *entries]
        return {"choices": [choice], "usage": {"prompt_tokens_details": {"cached_tokens": 1}}}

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
        self._answer({})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.script.seen.append((self.path, body, dict(self.headers)))
        self._answer(body)

    def _answer(self, body):
        script = self.server.script
        if (fault := script.fault(self.path, body)) == "drop":
            self.close_connection = True
        elif fault:
            self._send(fault, json.dumps({"error": {"message": f"Scripted {fault}."}}).encode())
        elif body.get("stream"):
            self._send(200, b"".join(script.stream))
        else:
            self._send(200, json.dumps(script.reply(self.path, body)).encode())

    def _send(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
