"""The requests and replies of the rerank routes, and of vLLM's pair form of /v1/score."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from scorer.protocol.api import TaskVersion

Count = Annotated[int, Meta(ge=0, le=2**31)]  # As in vLLM, 0 sets no limit.
Texts = str | list[str]


class RankOptions(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    model: str | None = None
    instruction: str | None = None
    max_tokens_per_doc: Count | None = None
    max_tokens_per_query: Count | None = None
    truncate_prompt_tokens: Annotated[int, Meta(ge=-1)] | None = None  # -1 is the model's limit.
    truncation_side: Literal["left", "right"] | None = None
    use_activation: bool | None = None  # False gives log-odds.
    cache_salt: str | None = None
    # Ignored, since they cannot change the answer.
    encoding_format: Literal["float"] | None = None
    priority: int | None = None
    user: str | None = None


class RerankRequest(RankOptions, kw_only=True):
    """A query, and the `documents` to rank. TEI's form has `texts` in their place."""

    query: str
    documents: str | list[str | dict[str, Any]] | None = None
    top_n: Count | None = None
    rank_fields: Annotated[list[str], Meta(max_length=64)] | None = None
    return_documents: bool | None = None
    max_chunks_per_doc: Count | None = None
    # TEI's names.
    texts: list[str] | None = None
    raw_scores: bool | None = None
    return_text: bool | None = None
    truncate: bool | None = None
    truncation_direction: Literal["Left", "Right", "left", "right"] | None = None


class PairRequest(RankOptions, kw_only=True):
    """One query for all the documents, or one for each. vLLM has several names for the two."""

    queries: Texts | None = None
    documents: Texts | None = None
    items: Texts | None = None
    text_1: Texts | None = None
    text_2: Texts | None = None
    data_1: Texts | None = None
    data_2: Texts | None = None


class RerankResult(Struct, omit_defaults=True):
    index: int
    relevance_score: float
    document: dict[str, Any] | None = None


class RerankUsage(Struct):
    prompt_tokens: int
    total_tokens: int
    computed_tokens: int
    cached_tokens: int


class RerankReply(Struct):
    """`results` has the best document first."""

    id: str
    model: str
    results: list[RerankResult]
    usage: RerankUsage
    meta: dict[str, Any]
    task: TaskVersion


class TeiRank(Struct, omit_defaults=True):
    index: int
    score: float
    text: str | None = None


class PairScore(Struct):
    index: int
    object: Literal["score"]
    score: float


class PairReply(Struct):
    id: str
    object: Literal["list"]
    created: int
    model: str
    data: list[PairScore]
    usage: RerankUsage
    task: TaskVersion
