"""/rerank, /v1/rerank and /v2/rerank. Each takes any of the formats."""

from scorer.protocol.rerank import RerankReply, RerankRequest, TeiRank
from scorer.server.handlers import Given, post
from scorer.server.service import Service


@post("/rerank")
async def rerank(
    service: Given[Service], asked: Given[RerankRequest]
) -> RerankReply | list[TeiRank]:
    """Documents in order of their relevance to a query, in vLLM's format or in TEI's."""
    return await service.reranker().rerank(asked, returns_documents=True)


@post("/v1/rerank")
async def rerank_1(
    service: Given[Service], asked: Given[RerankRequest]
) -> RerankReply | list[TeiRank]:
    """The same, at the path of Cohere's first version."""
    return await service.reranker().rerank(asked)


@post("/v2/rerank")
async def rerank_2(
    service: Given[Service], asked: Given[RerankRequest]
) -> RerankReply | list[TeiRank]:
    """The same, at the path of Cohere's second version."""
    return await service.reranker().rerank(asked)
