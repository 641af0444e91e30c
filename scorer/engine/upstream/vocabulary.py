"""Finds the tokenizer for an upstream's model."""

import logging
import os
from typing import Any

from scorer.engine.upstream.checks import disagreement, other_split
from scorer.engine.upstream.dialect import Dialect, Served
from scorer.engine.upstream.gguf_tokenizer import tokenizer_in
from scorer.errors import ScorerError
from scorer.text.checkpoint import load_tokenizer
from scorer.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_REMEDY = (
    "Pass --tokenizer with the Hugging Face name of the original model, such as Qwen/Qwen3-8B "
    "(a GGUF's page calls it the base model), a folder with its tokenizer.json, or a copy of the "
    "GGUF file. No weights are loaded."
)


async def find_tokenizer(server: Dialect, served: Served, named: str | None) -> Tokenizer:
    """The one that the operator named, or else the one where the server got its model."""
    source = named or served.source
    whose = f"--tokenizer {named}" if named else f"The tokenizer of the upstream's model, {source},"
    log.info("Loading the tokenizer from %s", source)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # It would warn that torch is missing.
    is_gguf = os.path.isfile(source)  # noqa: PTH113 - Path raises on odd names.
    adds_bos = (await server.tokenize("a", with_bos=True))[:1] != (await server.tokenize("a"))[:1]
    try:
        tokenizer = Tokenizer(tokenizer_in(source, adds_bos) if is_gguf else _pretrained(source))
    except Exception as error:  # The libraries fail in many ways on what is no tokenizer.
        cause = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
        raise ScorerError(f"{whose} cannot be loaded here: {cause}.\n{_REMEDY}") from error

    how = await disagreement(server, tokenizer, served.vocab_size or len(tokenizer.hf))
    odd = None if how else await other_split(server, tokenizer)
    if how or (odd and is_gguf):  # Only the server can vouch for a rebuilt tokenizer.
        raise ScorerError(f"{whose} does not agree with the server's own: {how or odd}.\n{_REMEDY}")
    if odd:
        log.info("The server has the same vocabulary, but %s. scorer follows %s.", odd, source)
    return tokenizer


def _pretrained(source: str) -> Any:
    if source.lower().endswith(".gguf"):
        raise FileNotFoundError("this machine has no such file")
    return load_tokenizer(source)
