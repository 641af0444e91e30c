"""Builds a prediction from what the engine read."""

import math
from itertools import chain, takewhile

from scorer.engine.interface import QueryResult
from scorer.engine.trie import Tokens, shared_length
from scorer.protocol.api import CandidateScore, ScoreRequest, TokenLogprob, Usage
from scorer.scoring.best_first import Best
from scorer.scoring.encoding import Encoded, first_token
from scorer.scoring.prediction import Prediction, TokenDetail
from scorer.scoring.probabilities import disjoint_logs, log_sum, outermost, softmax
from scorer.text.tokenizer import Tokenizer


def assemble(
    request: ScoreRequest,
    encoded: Encoded,
    result: QueryResult,
    best: Best | None,
    tokenizer: Tokenizer,
) -> tuple[Prediction, float]:
    """All but what `next_token` adds, and the mass of the candidates' first tokens."""
    labels = encoded.sequences
    nodes, steps = {}, {}
    for ids in chain(*labels.values()):
        # A search leaves most sequences half read. Their starts still count for the first tokens.
        path = [*takewhile(result.logprobs.__contains__, encoded.query.trie.walk(ids))]
        known = ids[: len(path)]
        nodes[known] = path
        steps[known] = [result.logprobs[n][token] for n, token in zip(path, known, strict=True)]
    logprobs = {ids: math.fsum(values) for ids, values in steps.items()}
    firsts = {ids: first_token(tokenizer, ids, encoded.tail) for ids in steps}
    first_logprobs = {first: math.fsum(steps[ids][: len(first)]) for ids, first in firsts.items()}

    masses = best.scores if best else _log_masses(labels, logprobs)
    if request.normalize == "none":
        scores = list(masses.values())
    elif request.normalize == "tokens":
        scores = [logprobs[ids] / len(ids) for (ids,) in labels.values()]
    else:
        scores = [
            logprobs[ids] / len(encoded.spellings[label][0].lstrip())
            for label, (ids,) in labels.items()
        ]
    probabilities = dict(zip(masses, softmax(scores, request.temperature), strict=True))

    def shown(token: int, logprob: float) -> TokenLogprob:
        return TokenLogprob(token, tokenizer.show([token]), logprob)

    def entry(label: str) -> CandidateScore:
        likeliest = max(labels[label], key=logprobs.__getitem__)
        return CandidateScore(
            candidate=label,
            probability=probabilities[label],
            logprob=_log_union(labels[label], logprobs),
            first_token_logprob=_log_union([firsts[ids] for ids in labels[label]], first_logprobs),
            is_greedy=all(
                value >= result.best[node][1]
                for node, value in zip(nodes[likeliest], steps[likeliest], strict=True)
            ),
            tokens=list(map(shown, likeliest, steps[likeliest])),
        )

    entries = {label: entry(label) for label in masses}
    detail = TokenDetail(
        candidates=[entries[label] for label in (masses if best else request.candidates or ())],
        candidate_mass=min(math.exp(log_sum(masses.values())), 1.0),
        separator=encoded.separator,
        omitted_mass=best.omitted_mass if best else None,
    )
    usage = Usage(
        prompt_tokens=len(encoded.query.context),
        candidate_tokens=sum(map(len, chain(*labels.values()))),
        computed_tokens=result.computed_tokens,
        cached_tokens=result.cached_tokens,
    )
    opening = _past(encoded.whole.tail, steps, tokenizer) if encoded.whole else first_logprobs
    return Prediction(probabilities, usage, encoded.warnings, detail), math.exp(
        _log_union(list(opening), opening)
    )


def _log_masses(labels: dict[str, list[Tokens]], logprobs: dict[Tokens, float]) -> dict[str, float]:
    disjoint = disjoint_logs(logprobs)
    return {label: log_sum([disjoint[ids] for ids in group]) for label, group in labels.items()}


def _past(
    tail: list[int], steps: dict[Tokens, list[float]], tokenizer: Tokenizer
) -> dict[Tokens, float]:
    """Each first token's logprob, given as much of the prompt's tail as its candidate keeps."""
    opening = {}
    for ids, values in steps.items():
        kept = shared_length(ids, tail)
        end = len(first_token(tokenizer, ids, tail))
        opening[ids[:end]] = math.fsum(values[kept:end])
    return opening


def _log_union(sequences: list[Tokens], logprobs: dict[Tokens, float]) -> float:
    """The logprob that any one of the sequences follows."""
    if len(sequences) == 1:
        return logprobs[sequences[0]]
    return min(log_sum([logprobs[ids] for ids in outermost(sequences)]), 0.0)
