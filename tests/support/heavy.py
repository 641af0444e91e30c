"""Small requests that stand for a great deal of work, and large ones that are fair."""

import gzip
import json
from typing import NamedTuple

from tests.support.texts import WORDS, words

SCORE, BATCH, CHAT, COMPLETIONS = (
    "/v1/score",
    "/v1/score/batch",
    "/v1/chat/completions",
    "/v1/completions",
)
HI = [{"role": "user", "content": "Hi"}]


class Heavy(NamedTuple):
    path: str
    content: bytes
    said: str  # By its refusal. Empty for one that is served.
    headers: dict


def _heavy(path, said="", **body):
    return Heavy(path, json.dumps(body, ensure_ascii=False).encode(), said, {})


def prose(tokens):
    return words(1000, 0).replace(" yellow", " green") * (tokens // 1000)


def _asked(question, count, **more):
    names = [f"option {n}" for n in range(count)]
    return {"question": {"state": "{a}", "instructions": question, **more}, "candidates": names}


def refused():
    """By name. Each is over a limit of a service with the default flags."""
    two = {"candidates": ["a", "b"]}
    described = {f"option {n}": "It" for n in range(40_000)}
    window = {"column": "a", "chars": 16, "overlap": 8, "highest": "option 0"}
    predicate = {"type": "predicate", "instructions": "Is it?"}
    arrays = f"[{'[],' * 2_700_000}[]]"
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": arrays}}
    return {
        "braces": _heavy(SCORE, "braces", task={"prompt": "{{" * 600_000, **two}),
        "descriptions": _heavy(
            SCORE,
            "40000 options",
            task=_asked("?", 40_000, descriptions=described),
            input={"a": "x"},
        ),
        "repeated placeholder": _heavy(
            SCORE, "one text", task={"prompt": "{a}" * 10_000, **two}, input={"a": "x" * 50_000}
        ),
        "placeholder in candidates": _heavy(
            SCORE,
            "one text",
            task={"prompt": "a", "candidates": [f"{n}{{a}}" for n in range(4000)]},
            input={"a": "x" * 100_000},
        ),
        "repeated candidate": _heavy(
            BATCH, "--max-reply-bytes", items=[{}] * 500, prompt="a", candidates=["b"] * 4096
        ),
        "repeated long candidate": _heavy(
            SCORE, "--max-reply-bytes", prompt="a", candidates=["7" * 1000] * 4096
        ),
        "long label": _heavy(
            BATCH, "--max-reply-bytes", items=[{}] * 500, prompt="a", candidates={"x" * 10**5: "b"}
        ),
        "large default": _heavy(
            BATCH, "--max-expanded-chars", items=[{}] * 1000, messages=HI * 8000, **two
        ),
        "dense script": _heavy(
            BATCH, "--max-request-tokens", items=[{}] * 1024, prompt="龘" * 5000, **two
        ),
        "windows times orders": _heavy(
            SCORE,
            "the limit is",
            task=_asked("?", 255, orders=255) | {"window": window},
            input={"a": prose(2000)},
        ),
        "questions times state": _heavy(
            "/v1/decisions", "the limit is", input=prose(7000), questions=[predicate] * 1024
        ),
        "echoed logprobs": _heavy(
            COMPLETIONS,
            "--max-reply-bytes",
            **{"prompt": [prose(8000)] * 4, "n": 128, "echo": True, "max_tokens": 0, "logprobs": 1},
        ),
        "tokens to generate": _heavy(
            COMPLETIONS, "--max-request-tokens", prompt=[[7]] * 8, n=128, max_tokens=8192
        ),
        "chat logprobs": _heavy(
            CHAT,
            "--max-reply-bytes",
            **{"messages": HI, "n": 128, "max_tokens": 8000, "logprobs": True, "top_logprobs": 20},
        ),
        "template variable": _heavy(
            CHAT, "a control token", messages=HI, chat_template_kwargs={"a": "<" * 8_000_000}
        ),
        "blank candidate": _heavy(
            SCORE, "--max-candidate-tokens", prompt="a", candidates=[" " * 5_000_000]
        ),
        "list in a cell": _heavy(
            SCORE, "commas", task={"prompt": "a", "candidates_from": "c"}, input={"c": arrays}
        ),
        "arguments of a call": _heavy(
            CHAT, "open an array", messages=[{"role": "assistant", "tool_calls": [call]}, *HI]
        ),
        "empty arrays": Heavy(SCORE, arrays.encode(), "--max-json-parts", {}),
        "gzip members": Heavy(
            SCORE, gzip.compress(b"") * 400_000, "members", {"content-encoding": "gzip"}
        ),
    }


def served():
    """By name. They cost the front end much, and the model nothing."""
    echo = {"n": 128, "echo": True, "max_tokens": 0}
    return {
        "echo": _heavy(COMPLETIONS, prompt=[prose(8000)] * 4, **echo),
        "echoed ids": _heavy(COMPLETIONS, prompt=[list(range(100, 8100))] * 4, **echo),
        "tokenize": _heavy("/tokenize", prompt=prose(1_250_000), return_token_strs=True),
        "detokenize": _heavy("/detokenize", tokens=list(range(1000, 2000)) * 1300),
        "wide batch": _heavy(BATCH, items=[{}] * 128, prompt="a", candidates=WORDS[:1] * 1024),
    }


def endless():
    """By name. Each is within the limits, and far more work than its client waits for."""
    items = [{"prompt": f"{n}{words(300, n)}"} for n in range(1024)]
    return {
        "guard": _heavy("/v1/guard", text=prose(1_000_000)),
        "batch": _heavy(BATCH, items=items, candidates=["a", "b"]),
        "choices": _heavy(COMPLETIONS, prompt="Once", n=128, max_tokens=8000, ignore_eos=True),
    }
