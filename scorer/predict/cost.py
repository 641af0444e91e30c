"""The sizes of prompts, candidates and replies, worked out without filling a template."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from scorer.admission.cost import TOKEN_BYTES, Estimate, Pieces
from scorer.protocol.api import ScoreRequest
from scorer.protocol.messages import ImageUrl
from scorer.scoring.separator import separators
from scorer.tasks.placeholders import split, text_of
from scorer.tasks.task import Candidates, spellings_of

# What goes around the texts in a reply, in bytes.
SCORE_BYTES = 600
NUMBER_BYTES = 21
_ENTRY_BYTES = 190


@dataclass(frozen=True)
class PromptSize:
    text: Pieces
    markup_tokens: int  # Those that a chat template or a question's wording adds.
    braces: int = 0  # Characters that filling takes time over, whatever comes of them.
    images: Sequence[ImageUrl] = ()

    @property
    def characters(self) -> int:
        return round(self.braces + sum(len(piece) * times for piece, times in self.text))

    def count(self, estimate: Estimate, times: int = 1) -> None:
        estimate.add(characters=self.braces)
        estimate.add_read(self.text, times)
        estimate.add(tokens=self.markup_tokens * times)
        estimate.add_image_urls(self.images, "messages", times)


class Texts:
    """Several texts or templates, taken together. It reads them once, for any number of inputs."""

    def __init__(self, texts: Iterable[str], templated: bool = True) -> None:
        self._columns: Counter[str] = Counter()
        self.braces = 0
        literals = []
        for text in texts:
            if templated and ("{" in text or "}" in text):
                stretches, columns = split(text)
                self._columns.update(columns)
                literals.append("".join(stretches))
                self.braces += len(text) - len(literals[-1])
            else:
                literals.append(text)
        self._literal = " ".join(literals)

    def pieces(self, *inputs: Mapping[str, Any]) -> list[tuple[str, float]]:
        """Those of one copy for each input."""
        filled = (("".join(text_of(v, c) for v in inputs), n) for c, n in self._columns.items())
        return [(self._literal, len(inputs)), *filled]


class CandidateSize:
    def __init__(self, given: Candidates | None, templated: bool) -> None:
        texts = spellings_of(given)
        self.entries, self._spellings = len(given or ()), len(texts)
        self.labels = Texts(given or (), templated)
        self._texts = Texts(texts, templated) if isinstance(given, dict) else self.labels
        self._initials = {text[0] for text in texts if text}
        self.braces = self._texts.braces

    def count(
        self, estimate: Estimate, request: ScoreRequest, values: Mapping[str, Any], ending: str
    ) -> None:
        """Reading them after a prompt that has this `ending`, and the reply."""
        text = [*self._texts.pieces(values), (request.separator or "", self._spellings)]
        estimate.add(characters=self.braces)
        estimate.add_read(text, len(separators(request, ending, self._initials)))
        self.count_reply(estimate, request, values, text if request.mode == "sequence" else [])

    def count_reply(
        self,
        estimate: Estimate,
        request: ScoreRequest,
        values: Mapping[str, Any],
        listed: Pieces = (),
    ) -> None:
        """`listed` is the text whose tokens the reply lists. Without it, each label has one."""
        tokens = request.top_logprobs + (self.entries if request.eos or not listed else 0)
        estimate.add(
            reply_bytes=SCORE_BYTES
            + self.entries * _ENTRY_BYTES
            + tokens * TOKEN_BYTES
            + len(request.logprob_token_ids or ()) * NUMBER_BYTES
        )
        # Each label has an entry and a probability, and one is the choice.
        estimate.add_quoted(self.labels.pieces(values), 2 + 1 / (self.entries or 1))
        estimate.add_listed(listed, TOKEN_BYTES * self.entries / (self._spellings or 1))
