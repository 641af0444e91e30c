"""Builds a score from what the engine read."""

import math
import secrets

from scorer.api import CandidateScore, Notice, Score, ScoreRequest, TokenLogprob, Usage
from scorer.engine.interface import Reading
from scorer.engine.trie import Tokens
from scorer.errors import quoted
from scorer.scoring.encoding import Encoded, first_token
from scorer.scoring.probabilities import disjoint_logs, log_sum, outermost, softmax
from scorer.text.tokenizer import Tokenizer

_LOW_MASS = 0.01


def build_score(
    request: ScoreRequest, encoded: Encoded, reading: Reading, tokenizer: Tokenizer, model: str
) -> Score:
    labels = encoded.sequences
    nodes = {ids: encoded.query.trie.walk(ids) for group in labels.values() for ids in group}
    steps = {
        ids: [reading.logprobs[node][token] for node, token in zip(path, ids, strict=True)]
        for ids, path in nodes.items()
    }
    logprobs = {ids: math.fsum(values) for ids, values in steps.items()}
    firsts = {ids: first_token(tokenizer, ids) for ids in steps}
    first_logprobs = {first: math.fsum(steps[ids][: len(first)]) for ids, first in firsts.items()}

    disjoint = disjoint_logs(logprobs)
    if request.normalize == "none":
        scores = [log_sum([disjoint[ids] for ids in group]) for group in labels.values()]
    elif request.normalize == "tokens":
        scores = [logprobs[ids] / len(ids) for (ids,) in labels.values()]
    else:
        scores = [
            logprobs[ids] / len(encoded.spellings[label][0].lstrip())
            for label, (ids,) in labels.items()
        ]
    probabilities = dict(zip(labels, softmax(scores, request.temperature), strict=True))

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
                value >= reading.best[node][1]
                for node, value in zip(nodes[likeliest], steps[likeliest], strict=True)
            ),
            tokens=list(map(shown, likeliest, steps[likeliest])),
        )

    warnings = list(encoded.warnings)
    if (first_mass := math.exp(_log_union(list(first_logprobs), first_logprobs))) < _LOW_MASS:
        warnings.append(_low_mass(first_mass, shown(*reading.best[0])))
    entries = {label: entry(label) for label in labels}
    asked_ids = request.logprob_token_ids
    return Score(
        id=f"score-{secrets.token_hex(12)}",
        object="score",
        model=model,
        choice=max(probabilities, key=probabilities.__getitem__),
        probabilities=probabilities,
        candidate_mass=min(math.exp(log_sum(disjoint.values())), 1.0),
        separator=encoded.separator,
        candidates=[entries[label] for label in request.candidates or ()],
        top_logprobs=[shown(*pair) for pair in reading.top] if request.top_logprobs else None,
        token_id_logprobs=None
        if asked_ids is None
        else [reading.logprobs[0][i] for i in asked_ids],
        usage=Usage(
            prompt_tokens=len(encoded.query.context),
            candidate_tokens=sum(map(len, steps)),
            computed_tokens=reading.computed_tokens,
            cached_tokens=reading.cached_tokens,
        ),
        warnings=warnings,
    )


def _log_union(sequences: list[Tokens], logprobs: dict[Tokens, float]) -> float:
    """The logprob that any one of the sequences follows."""
    if len(sequences) == 1:
        return logprobs[sequences[0]]
    return min(log_sum([logprobs[ids] for ids in outermost(sequences)]), 0.0)


def _low_mass(mass: float, best: TokenLogprob) -> Notice:
    return Notice(
        "low_mass",
        f"The candidates' first tokens hold {100 * mass:.2g}% of the model's probability. It "
        f"preferred {quoted(best.token)} ({math.exp(best.logprob):.0%}). Check the prompt, the "
        "spellings and the separator.",
    )
