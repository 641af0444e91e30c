"""Other people's clients, unchanged but for the URL."""

import pytest

from tests.rerank.test_rerank import DOCUMENTS, QUERY, scores

pytestmark = pytest.mark.sweep


@pytest.fixture
def best_two(tree):
    found = scores(tree)
    return [(index, pytest.approx(found[index], abs=1e-4)) for index in (1, 2)]


def test_cohere(tree, best_two):
    import cohere

    asked = {"model": "any", "query": QUERY, "top_n": 2}
    objects = [{"text": text} for text in DOCUMENTS]
    first = cohere.Client("none", base_url=tree.url).rerank(
        documents=objects, return_documents=True, **asked
    )
    second = cohere.ClientV2("none", base_url=tree.url).rerank(documents=DOCUMENTS, **asked)
    for reply in (first, second):
        assert [(result.index, result.relevance_score) for result in reply.results] == best_two
    assert first.results[0].document.text == DOCUMENTS[1]


@pytest.mark.parametrize("provider", ["cohere", "hosted_vllm", "huggingface"])
def test_litellm(tree, best_two, provider, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # Or it would fetch one.
    import litellm

    reply = litellm.rerank(f"{provider}/any", QUERY, DOCUMENTS, api_base=tree.url, api_key="none")
    assert [(r["index"], r["relevance_score"]) for r in reply.results[:2]] == best_two


def test_langchain(tree, best_two):
    from langchain_cohere import CohereRerank
    from langchain_core.documents import Document

    reranker = CohereRerank(model="any", cohere_api_key="none", base_url=tree.url, top_n=2)
    kept = reranker.compress_documents(list(map(Document, DOCUMENTS)), QUERY)
    found = [(DOCUMENTS.index(d.page_content), d.metadata["relevance_score"]) for d in kept]
    assert found == best_two
