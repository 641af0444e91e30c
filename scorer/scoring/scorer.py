"""The one scoring path, whoever calls."""

import msgspec

from scorer.api import Score, ScoreRequest
from scorer.concurrency import off_loop
from scorer.engine.interface import Engine
from scorer.scoring.encoding import Encoder
from scorer.scoring.prompt import Prompt
from scorer.scoring.reply import build_score
from scorer.scoring.tokenizer import Tokenizer
from scorer.settings import Settings
from scorer.trace import current_trace


class Scorer:
    def __init__(self, engine: Engine, tokenizer: Tokenizer, settings: Settings) -> None:
        self.engine = engine
        self.tokenizer = tokenizer
        self.encoder = Encoder(tokenizer, engine, settings)

    async def score(
        self, request: ScoreRequest, prompt: Prompt | None = None, shared_text: str = ""
    ) -> Score:
        """`prompt`, if given, stands in for the request's `prompt` or `messages`. Other requests
        are about to have the same prompt up to the end of `shared_text`."""
        size = len(msgspec.msgpack.encode(request)) + (len(prompt.text) if prompt else 0)
        with current_trace().stage("tokenise"):
            encoded = await off_loop(
                size, lambda: self.encoder.encode(request, prompt, shared_text)
            )
        reading = await self.engine.read(encoded.query)
        return await off_loop(
            len(encoded.query.trie) + len(encoded.sequences) * 8,
            lambda: build_score(request, encoded, reading, self.tokenizer, self.engine.model_name),
        )
