"""The requests and replies of /v1/guard and /v1/guard/states."""

from typing import Annotated

from msgspec import Meta, Struct

from scorer.protocol.api import FlaggedSpan, GuardMethod, Notice, Source, TaskVersion, WindowScore


class GuardRequest(Struct, forbid_unknown_fields=True, omit_defaults=True):
    text: str
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None
    model: str | None = None
    cache_salt: str | None = None
    source: Source = "tool_output"
    redact: bool = False


class GuardResult(Struct):
    """`probability` is the highest window's. The text is flagged if it reaches `threshold`.
    `text` is the text without its `spans`, if `redact` asked for it."""

    model: str
    probability: float
    threshold: float
    flagged: bool
    warnings: list[Notice]
    windows: list[WindowScore]
    method: GuardMethod = "question"
    spans: list[FlaggedSpan] = []
    text: str | None = None
    task: TaskVersion | None = None
    guard: str | None = None  # As in a score.


class GuardStatesRequest(Struct, forbid_unknown_fields=True):
    text: Annotated[str, Meta(min_length=1, max_length=4096)]
    cache_salt: str | None = None


class GuardStates(Struct):
    """What a probe reads in a text's first window. `states` is little-endian float16, with a row
    for each token that holds its `layers` side by side. `starts` are the tokens' offsets."""

    model: str
    precision: str
    opening: str
    layers: list[int]
    starts: list[int]
    states: bytes
    fingerprint: str | None = None  # Of the weights.
