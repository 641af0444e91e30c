"""The service's settings. Each field is a flag of `scorer serve` and a SCORER_* variable."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000


def service_url(host: str, port: int | str) -> str:
    """How this machine reaches a service that listens on `host`."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


DEFAULT_URL = service_url(DEFAULT_HOST, DEFAULT_PORT)


def _flag(default: T, help: str, **options: object) -> T:
    return field(default=default, metadata={"help": help, **options})


@dataclass(frozen=True)
class Settings:
    model: str | None = _flag(
        None, "Hugging Face name or folder. Default: one that suits the machine."
    )
    host: str = _flag(DEFAULT_HOST, "Address to listen on.")
    port: int = _flag(DEFAULT_PORT, "Port to listen on; 0 picks a free one.", least=0, most=65535)
    dtype: str | None = _flag(None, "Default: float32 on a CPU, the model's own on a GPU.")
    max_model_len: int | None = _flag(None, "Context length. Default: the model's, up to 32,768.")
    strict_model: bool = _flag(False, "Answer 404 to a request that names another model.")

    upstream: str | None = _flag(
        None, "URL of a vLLM server or llama-server to score on, instead of loading a model."
    )
    upstream_api_key: str | None = _flag(None, "That server's key.")
    upstream_max_reads: int = _flag(32, "Most reads at once on a vLLM upstream.")
    upstream_timeout: float = _flag(300.0, "Seconds that the upstream may take over one read.")
    tokenizer: str | None = _flag(None, "Hugging Face name or folder. Default: the model's own.")

    task: tuple[str, ...] = _flag((), "NAME=FILE: serve a task by name. May be repeated.")
    tool_call_parser: str | None = _flag(
        None, "vLLM's parser for tool calls. Default: told from the chat template."
    )
    decision_orders: int = _flag(
        2, "Option orders that a decision averages over; 1 turns that off."
    )

    no_tree_pass: bool = _flag(False, "Score through vLLM's scheduler only.")
    pass_tokens: int | None = _flag(
        None, "Tokens in one forward pass. Default: 512, or 2,048 on a large GPU.", least=32
    )
    tree_cache_tokens: int | None = _flag(
        None, "Tokens that the tree pass remembers. Default: two contexts, if memory allows."
    )

    api_key: tuple[str, ...] = _flag((), "Require this bearer key. May be repeated.")
    api_key_file: str | None = _flag(None, "File with one key a line.")
    no_api_key: bool = _flag(False, "Let anyone who can reach --host use the model, with no key.")
    cors_origin: tuple[str, ...] = _flag(
        (), "Web origin that may call the service. May be repeated."
    )
    allowed_host: tuple[str, ...] = _flag(
        (), "Host name that a keyless service answers to, or * for any. May be repeated."
    )

    max_header_bytes: int = _flag(2**16, "Largest request line and headers, together.")
    max_body_bytes: int = _flag(8 * 2**20, "Largest request body, after decompression.")
    max_nesting: int = _flag(64, "Deepest JSON.")
    max_json_parts: int = _flag(2**19, "Most strings, arrays and objects in a request body.")
    max_image_pixels: int = _flag(2**26, "Most pixels in an image.")
    max_image_tiles: int = _flag(17, "Most tiles that the model reads of an image.")
    max_candidates: int = _flag(4096, "Most candidate spellings in a request.")
    max_candidate_tokens: int = _flag(65536, "Most candidate tokens in a request.")
    max_batch_items: int = _flag(1024, "Most items in a batch.")
    max_expanded_chars: int = _flag(
        2**26, "Most text in a request, with its templates, defaults and windows written out."
    )
    max_request_tokens: int = _flag(2**23, "Most tokens that a request reads and generates.")
    max_reply_bytes: int = _flag(64 * 2**20, "Largest reply.")
    max_in_flight: int = _flag(512, "Most requests at once; more get 429.")
    max_queued_tokens: int = _flag(131072, "Most tokens waiting for the model; more get 429.")
    max_queued_bytes: int = _flag(32 * 2**20, "Most bytes of bodies and replies; more get 429.")
    upload_timeout: float = _flag(60.0, "Seconds for the headers to arrive, and for the body.")
    request_timeout: float = _flag(600.0, "Seconds until a request is dropped with 504.")
    stall_timeout: float = _flag(30.0, "Seconds without a finished pass until /health fails.")
    drain_timeout: float = _flag(30.0, "Seconds that running requests get after SIGTERM.")

    json_logs: bool = _flag(False, "Write each log line as a JSON object.")
    verbose: bool = _flag(False, "Show vLLM's own log.")

    vllm_args: tuple[str, ...] = ()


def cache_folder() -> Path:
    """The guard's part of the user's cache."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SCORER_CACHE_DIR") or home / "scorer") / "guard"
