"""An answer on its way up from the model, and the reply that is made of it."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, astuple

from scorer.protocol.api import (
    AbstainReason,
    BareScore,
    CandidateScore,
    FlaggedSpan,
    GuardMethod,
    Notice,
    OutputScore,
    OutputsScore,
    Score,
    TaskVersion,
    TokenLogprob,
    Usage,
    WindowScore,
)
from scorer.scoring.probabilities import expected_value


class TokenDetail(Struct):
    """The fields of a score that come from its candidates' tokens."""

    candidates: list[CandidateScore]
    candidate_mass: float
    separator: str
    omitted_mass: float | None = None
    top_logprobs: list[TokenLogprob] | None = None
    token_id_logprobs: list[float] | None = None


@dataclass
class Prediction:
    """Each wrapper round a predictor changes its own part of this, in place."""

    probabilities: dict[str, float]
    usage: Usage
    warnings: list[Notice] = field(default_factory=list)
    detail: TokenDetail | None = None  # None if only hidden states were read.
    fit_logprobs: list[float] = field(default_factory=list)  # Of the token ids that a fit reads.
    decided: str | None = None  # The choice, if a threshold has made it.
    abstained: bool | None = None
    is_far: bool = False  # From the rows that the task was fitted on.
    windows: list[WindowScore] | None = None
    method: GuardMethod | None = None  # This and the next two come only from a guard.
    spans: list[FlaggedSpan] | None = None
    guard: str | None = None
    outputs: dict[str, OutputScore] | None = None  # If so, it has no probabilities of its own.
    token_logprobs: list[float] = field(default_factory=list)  # Of a query, after a document.
    log_odds: list[float] = field(default_factory=list)  # Of each document, if they were ranked.
    task: TaskVersion | None = None

    @property
    def ranking(self) -> list[int]:
        return sorted(range(len(self.log_odds)), key=lambda index: -self.log_odds[index])

    @property
    def choice(self) -> str:
        if self.log_odds:
            return str(self.ranking[0])
        shares = self.probabilities
        return max(shares, key=shares.__getitem__) if self.decided is None else self.decided

    @property
    def abstain_reason(self) -> AbstainReason | None:
        return "unlike_any_label" if self.is_far else "unclear" if self.abstained else None

    def as_output(self) -> OutputScore:
        return OutputScore(
            choice=self.choice,
            probabilities=self.probabilities,
            expected_value=expected_value(self.probabilities),
            abstained=self.abstained,
            abstain_reason=self.abstain_reason,
        )

    def reply(self, model: str) -> Score:
        detail = self.detail
        common: dict[str, Any] = {
            "id": f"score-{secrets.token_hex(12)}",
            "object": "score",
            "model": model,
            "task": self.task,
            "usage": self.usage,
            "warnings": self.warnings,
        }
        if self.outputs:
            return OutputsScore(outputs=self.outputs, **common)
        for entry in detail.candidates if detail else ():
            entry.probability = self.probabilities[entry.candidate]
        is_whole = not self.log_odds and (not detail or detail.omitted_mass is None)
        return (Score if detail else BareScore)(
            choice=self.choice,
            probabilities=self.probabilities,
            **(asdict(detail) if detail else {"candidates": []}),
            windows=self.windows,
            expected_value=expected_value(self.probabilities) if is_whole else None,
            ranking=self.ranking or None,
            abstained=self.abstained,
            abstain_reason=self.abstain_reason,
            method=self.method,
            spans=self.spans,
            guard=self.guard,
            **common,
        )


def total_usage(usages: list[Usage]) -> Usage:
    return Usage(*map(sum, zip(*map(astuple, usages), strict=True)))
