"""A request's texts as token ids, checked against every limit before the engine sees them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from scorer.admission.cost import TOKEN_BYTES, Cost
from scorer.engine.interface import Query
from scorer.engine.trie import Tokens, Trie, shared_length
from scorer.errors import InvalidRequest, TooLong, quoted
from scorer.model import Model
from scorer.protocol.api import Notice, ScoreRequest
from scorer.scoring.join import join
from scorer.scoring.labels import invalid_candidates, read_labels
from scorer.scoring.next_token import WholePrompt, is_needed
from scorer.scoring.probabilities import nearest_prefixes
from scorer.scoring.separator import separators
from scorer.settings import Settings
from scorer.text.prompt_builder import PromptBuilder
from scorer.text.template import Prompt
from scorer.text.token_windows import MOST_CHARS_A_TOKEN
from scorer.text.tokenizer import Tokenizer

BuildPrompt = Callable[[PromptBuilder], Prompt]


@dataclass(frozen=True)
class Encoded:
    query: Query
    spellings: dict[str, list[str]]
    sequences: dict[str, list[Tokens]]  # Each label's distinct token sequences.
    separator: str
    tail: list[int]  # The prompt's last tokens, which some candidate changed.
    warnings: list[Notice]
    whole: WholePrompt | None  # None if the context is the whole prompt.
    clash: InvalidRequest | None  # Labels with the same tokens: a fault if this join is used.


class Encoder:
    def __init__(self, model: Model, settings: Settings) -> None:
        self._model = model
        self._tokenizer = model.tokenizer
        self._settings = settings

    def encode(
        self, request: ScoreRequest, build_prompt: BuildPrompt, context_ids: Sequence[int]
    ) -> list[Encoded]:
        """One for each join to read."""
        prompts = self._model.prompts
        spellings, warnings = read_labels(request, self._settings.max_candidates)
        named_ids = [*context_ids, *(request.logprob_token_ids or ())]
        prompts.check_token_ids(named_ids, "logprob_token_ids")
        prompt = build_prompt(prompts)
        prompts.refuse_if_far_too_long(prompt.text, prompt.param)
        encoding = self._tokenizer.encode_with_offsets(prompt.text)
        joins = separators(request, prompt.before_candidates, list(chain(*spellings.values())))
        return [
            self._behind(separator, request, prompt, encoding, spellings, context_ids, [*warnings])
            for separator in joins
        ]

    def _behind(
        self,
        separator: str,
        request: ScoreRequest,
        prompt: Prompt,
        encoding: Any,
        spellings: dict[str, list[str]],
        context_ids: Sequence[int],
        warnings: list[Notice],
    ) -> Encoded:
        texts = list(dict.fromkeys(chain(*spellings.values())))
        context, tokens, whole = self._join(prompt, encoding, separator, texts, warnings)
        tail = whole.tail if whole else []
        if request.mode == "first_token":
            tokens = {text: first_token(self._tokenizer, ids, tail) for text, ids in tokens.items()}
        elif request.eos:
            end = (
                self._model.prompts.template.end_of_turn_id
                if prompt.is_chat
                else self._tokenizer.eos_id
            )
            if end is None:
                raise InvalidRequest("`eos` is set, but this model has no such token.", param="eos")
            tokens = {text: (*ids, end) for text, ids in tokens.items()}
        sequences = {
            label: list(dict.fromkeys(tokens[text] for text in group))
            for label, group in spellings.items()
        }
        clash = self._clash(sequences, request.mode)
        self._check_sizes(context, list(tokens.values()), prompt.param)
        # A repeated candidate is read once, but the reply lists its tokens in each of its places.
        listed = sum(len(sequences[label][0]) for label in request.candidates or ())
        Cost(self._settings).add(reply_bytes=listed * TOKEN_BYTES)
        sequences = _without_redundant(sequences)
        trie = Trie(ids for group in sequences.values() for ids in group)
        if whole and len(whole.ids) >= (limit := self._model.max_tokens):
            if is_needed(request):
                excess = f"has {len(whole.ids)} tokens, so none can follow; the model's limit is"
                raise TooLong(prompt.param, f"{excess} {limit}.")
            whole = None
        shared = _tokens_through(prompt.shared, prompt.text, encoding)
        shared += sum(len(image.shape.tokens) - 1 for image in prompt.images) if shared else 0
        top_k, next_ids = (0, None) if whole else (request.top_logprobs, request.logprob_token_ids)
        query = Query(context, trie, top_k, [*context_ids, *(next_ids or ())], shared)
        return Encoded(query, spellings, sequences, separator, tail, warnings, whole, clash)

    def _join(
        self,
        prompt: Prompt,
        encoding: Any,
        separator: str,
        texts: list[str],
        warnings: list[Notice],
    ) -> tuple[list[int], dict[str, Tokens], WholePrompt | None]:
        tokenizer, limit = self._tokenizer, self._settings.max_candidate_tokens
        # Checked before the endings are built, since the separator is repeated in each.
        if tokenizer.surely_exceeds(separator, limit // len(texts) + 1):
            raise self._too_many_tokens(f"over {limit:,}")
        endings = [separator + text for text in texts]
        together = "".join(endings)
        if len(together) > limit * MOST_CHARS_A_TOKEN:
            raise invalid_candidates(
                f"`candidates` has {len(together):,} characters in all; the limit is "
                f"{MOST_CHARS_A_TOKEN} for each of {limit:,} tokens (--max-candidate-tokens).",
                "too_many_candidate_tokens",
            )
        if tokenizer.surely_exceeds(together, limit + len(texts)):
            raise self._too_many_tokens(f"over {limit:,}")
        joined = join(tokenizer, prompt.text, encoding, endings)
        for text, ids in zip(texts, joined.candidates, strict=True):
            if not ids or ids == tuple(joined.rescored):
                raise invalid_candidates(f"The candidate {quoted(text)} encodes to no tokens.")
        if (tail := tokenizer.show(joined.rescored)).strip():
            said = "A token spans the join, so every logprob includes the prompt's last part"
            warnings.append(Notice("prompt_tail_rescored", f"{said}, {quoted(tail)}."))
        started = partial(self._model.prompts.as_context, prompt)
        context, whole = started(joined.context), None
        if rescored := joined.rescored:
            pairs = zip(endings, joined.candidates, strict=True)
            spanning = [text for text, ids in pairs if shared_length(ids, rescored) < len(rescored)]
            whole = WholePrompt(started(joined.context + rescored), rescored, spanning)
            self._model.prompts.check_token_ids(rescored, prompt.param)
        return context, dict(zip(texts, joined.candidates, strict=True)), whole

    def _clash(self, sequences: dict[str, list[Tokens]], mode: str) -> InvalidRequest | None:
        owners: dict[Tokens, list[str]] = {}
        for label, group in sequences.items():
            for ids in group:
                owners.setdefault(ids, []).append(label)
        for ids, labels in owners.items():
            if len(labels) > 1:
                names, shown = (
                    ", ".join(map(quoted, labels[:20])),
                    quoted(self._tokenizer.show(ids)),
                )
                if mode == "first_token":
                    message = f'{names} share their first token, {shown}. Use `mode` "sequence".'
                else:
                    message = f"{names} have the same tokens, {shown}."
                return invalid_candidates(f"The candidates {message}", "indistinct_candidates")
        return None

    def _check_sizes(self, context: list[int], candidates: list[Tokens], param: str) -> None:
        if (total := sum(map(len, candidates))) > self._settings.max_candidate_tokens:
            raise self._too_many_tokens(f"{total:,}")
        longest, limit = max(map(len, candidates)), self._model.max_tokens
        if len(context) + longest > limit:
            raise TooLong(
                param,
                f"has {len(context)} tokens and the longest candidate {longest}, "
                f"{len(context) + longest} in all; the model's limit is {limit}.",
            )
        # A tokenizer can have added tokens that the model has no embedding for.
        self._model.prompts.check_token_ids(context, param)
        self._model.prompts.check_token_ids([max(map(max, candidates))], "candidates")

    def _too_many_tokens(self, count: str) -> InvalidRequest:
        limit = self._settings.max_candidate_tokens
        return invalid_candidates(
            f"`candidates` has {count} tokens in all; the limit is {limit:,} "
            "(--max-candidate-tokens).",
            "too_many_candidate_tokens",
        )


def first_token(tokenizer: Tokenizer, ids: Tokens, tail: Sequence[int] = ()) -> Tokens:
    """Runs through what it keeps of the prompt's `tail`, and then through the first token that is
    not whitespace: some tokenizers split " 1" in two."""
    for index in range(shared_length(ids, tail), len(ids)):
        if tokenizer.show([ids[index]]).strip():
            return ids[: index + 1]
    return ids


def _tokens_through(part: str, text: str, encoding: Any) -> int:
    """The tokens of `text` up to the end of `part`, less the last, which may reach past it."""
    if not part or (start := text.find(part)) < 0:
        return 0
    return encoding.char_to_token(start + len(part) - 1) or 0


def _without_redundant(sequences: dict[str, list[Tokens]]) -> dict[str, list[Tokens]]:
    """A spelling that extends its own label's adds nothing, unless another label's lies between."""
    if all(len(group) == 1 for group in sequences.values()):
        return sequences
    owners: dict[Tokens | None, str] = {
        ids: label for label, group in sequences.items() for ids in group
    }
    nearest = nearest_prefixes(ids for ids in owners if ids)
    return {
        label: [ids for ids in group if owners.get(nearest[ids]) != label]
        for label, group in sequences.items()
    }
