"""The one scoring path, whoever calls."""

import msgspec

from scorer.api import Score, ScoreRequest
from scorer.concurrency import off_loop
from scorer.model import Model
from scorer.scoring.assembly import build_score
from scorer.scoring.encoding import Encoder
from scorer.settings import Settings
from scorer.text.prompt import Prompt
from scorer.trace import current_trace


class Scorer:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.model = model
        self._encoder = Encoder(model, settings)

    async def score(
        self, request: ScoreRequest, prompt: Prompt | None = None, shared_text: str = ""
    ) -> Score:
        """`prompt`, if given, stands in for the request's `prompt` or `messages`. Other requests
        are about to have the same prompt up to the end of `shared_text`."""
        size = len(msgspec.msgpack.encode(request)) + (len(prompt.text) if prompt else 0)
        with current_trace().stage("tokenise"):
            encoded = await off_loop(
                lambda: self._encoder.encode(request, prompt, shared_text), characters=size
            )
        reading = await self.model.read(encoded.query)
        return await off_loop(
            lambda: build_score(request, encoded, reading, self.model.tokenizer, self.model.name),
            tokens=len(encoded.query.trie) + len(encoded.sequences) * 8,
        )
