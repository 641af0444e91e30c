"""The rerank routes on the real engine, against transformers."""

import pytest

from scorer import Client
from scorer.text import token_windows
from tests.support.likelihood import by_formula, laid_out
from tests.support.reference import TOLERANCE
from tests.support.scripted import scripted, smol_tokenizer
from tests.support.texts import words

QUERY = "What do owls eat?"
DOCUMENTS = ["2 ferries leave at noon.", "Owls hunt mice and voles at night.", "Owls sleep by day."]


def scores(server, documents=DOCUMENTS, query=QUERY, **fields):
    results = server.post("/v1/rerank", query=query, documents=documents, **fields)["results"]
    return [r["relevance_score"] for r in sorted(results, key=lambda r: r["index"])]


def test_a_plain_model_ranks_by_the_formula_in_the_docs(tree, reference):
    def log_odds(document, baseline=None):
        context, asked, cue, own = laid_out(reference.tokenizer, QUERY, document)
        after = reference.next_logprobs(context + asked + cue).exp()
        logprobs = reference.token_logprobs(context, asked)
        if baseline is None:
            return logprobs
        mass = sum(after[token].item() for token in own)
        return by_formula(reference.tokenizer, QUERY, document, logprobs, baseline, mass)

    expected = [log_odds(text, baseline=log_odds("")) for text in DOCUMENTS[:2]]
    assert scores(tree, DOCUMENTS[:2], raw_scores=True) == pytest.approx(expected, abs=TOLERANCE)
    unrelated, answer = scores(tree, DOCUMENTS[:2])
    assert unrelated < 0.1 and 0.5 < answer < 1


def test_a_score_does_not_depend_on_the_other_documents(tree):
    alone = [scores(tree, [text])[0] for text in DOCUMENTS]
    crowd = scores(tree, ["", *DOCUMENTS[::-1], DOCUMENTS[0], " "])
    assert crowd[1:4] == pytest.approx(alone[::-1], abs=1e-4)
    assert crowd[3] == crowd[4] and crowd[0] < 0.01


def test_every_form_gives_the_same_scores(tree):
    expected = pytest.approx(scores(tree), abs=1e-4)
    ranks = tree.post("/rerank", query=QUERY, texts=DOCUMENTS, return_text=True)
    assert [rank["text"] for rank in ranks] == [DOCUMENTS[i] for i in (1, 2, 0)]
    assert [rank["score"] for rank in sorted(ranks, key=lambda r: r["index"])] == expected
    for first, second in (("text_1", "text_2"), ("queries", "documents")):
        for queries in (QUERY, [QUERY] * 3):
            pairs = tree.score(**{first: queries, second: DOCUMENTS})["data"]
            assert [pair["score"] for pair in pairs] == expected
    assert (
        scores(tree, [{"body": text, "id": 1} for text in DOCUMENTS], rank_fields=["body"])
        == expected
    )
    nulls = dict.fromkeys(("top_n", "model", "max_tokens_per_doc", "rank_fields", "instruction"))
    assert scores(tree, **nulls) == expected
    task = tree.score(task="rerank", input={"query": QUERY, "documents": DOCUMENTS})
    assert list(task["probabilities"].values()) == expected
    assert (task["choice"], task["ranking"]) == ("1", [1, 2, 0]) and "expected_value" not in task
    with Client(tree.url) as client:
        (best,) = client.rerank(QUERY, DOCUMENTS, 1, return_documents=True)
    assert (best.index, best.document) == (1, {"text": DOCUMENTS[1]})


def test_each_of_several_queries_keeps_its_own_document(qwen3):
    queries = ["Who?", "When?", "Who?"]
    found = qwen3.score(queries=queries, documents=DOCUMENTS, use_activation=False)["data"]
    pairs = zip(queries, DOCUMENTS, strict=True)
    alone = [scores(qwen3, [text], query, raw_scores=True)[0] for query, text in pairs]
    assert [pair["score"] for pair in found] == pytest.approx(alone, abs=TOLERANCE)


def test_a_second_query_computes_only_itself(qwen3):
    documents = [words(40, seed) for seed in range(20)]
    qwen3.post("/v1/rerank", query="Which river?", documents=documents)
    usage = qwen3.post("/v1/rerank", query=QUERY, documents=documents)["usage"]
    each = len(smol_tokenizer().encode(f": {QUERY}\nAnswer:"))
    assert usage["computed_tokens"] <= each * (len(documents) + 1)


def test_a_long_document_has_its_best_windows_score_unless_it_is_cut(qwen3):
    document = words(2500, 1)  # More than the model's context.
    windows = list(token_windows.windows(smol_tokenizer(), document, 512))

    def odds(documents, **fields):
        return scores(qwen3, documents, raw_scores=True, **fields)

    each = odds(windows)
    assert len(windows) == 6 and max(each) > each[0]
    assert odds([document]) == pytest.approx([max(each)], abs=TOLERANCE)
    assert odds([document], max_chunks_per_doc=1) == pytest.approx(each[:1], abs=TOLERANCE)
    start, end = " " + " ".join(document.split()[:9]), " " + " ".join(document.split()[-9:])
    for side, kept in (("right", start), ("left", end)):
        size = len(smol_tokenizer().encode(kept))
        cut = odds([document], max_tokens_per_doc=size, truncation_side=side)
        assert cut == pytest.approx(odds([kept]), abs=TOLERANCE)


@pytest.mark.parametrize("text", [words(300, 0), "猫が好き🦉" * 60, " " * 3000 + "x", "a"])
def test_windows_cover_a_text_and_fit(text):
    windows, covered = list(token_windows.windows(smol_tokenizer(), text, 32)), 0
    assert all(len(smol_tokenizer().encode(window)) <= 34 for window in windows)
    for window in windows:
        covered = text.rindex(window, 0, covered + len(window)) + len(window)
    assert covered == len(text)


@pytest.mark.parametrize("keep_end", [False, True])
def test_a_cut_of_several_pieces_has_as_many_tokens_as_were_asked_for(keep_end):
    kept = token_windows.cut(smol_tokenizer(), text := words(30_000, 0), 20_000, keep_end)
    assert len(smol_tokenizer().encode(kept)) == 20_000
    assert text.endswith(kept) if keep_end else text.startswith(kept)


@pytest.fixture(scope="module")
def service():
    with scripted(max_batch_items=50, max_request_tokens=50_000) as running:
        running.engine.release.set()
        yield running


def test_nothing_to_rank_is_no_error(service):
    assert service.post("/v2/rerank", query=QUERY, documents=[])["results"] == []
    assert service.post("/rerank", query=QUERY, texts=[]) == []
    assert service.score(queries=QUERY, documents=[])["data"] == []


def test_a_cut_prompt_fits_and_a_cut_document_is_admitted(service):
    body = {"query": QUERY, "documents": [words(60_000, 0)], "truncate_prompt_tokens": 300}
    whole = service.post("/v1/rerank", **body)["usage"]["total_tokens"]
    empty = service.post("/v1/rerank", query=QUERY, documents=[""])["usage"]["total_tokens"]
    assert 280 < whole - empty // 2 <= 300


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"documents": None}, "exactly one of `documents`, `texts`"),
        ({"documents": ["a", None]}, "`documents[1]`"),
        ({"documents": [{"title": "a"}]}, "`documents[0]` has no `text`"),
        ({"documents": ["a"] * 51}, "the limit is 50"),
        ({"documents": [words(60_000, 0)]}, "--max-request-tokens"),
        ({"documents": list(map(str, range(50))), "query": words(2000, 0)}, "--max-request-tokens"),
        ({"query": words(9000, 0)}, "`query` takes"),
        ({"query": " "}, "`query` is empty"),
        ({"query": None}, "`query`"),
        ({"top_n": -1}, "`top_n`"),
        ({"truncate_prompt_tokens": 20}, "`truncate_prompt_tokens` is 20"),
    ],
)
def test_a_bad_request_is_refused_before_any_work(service, fields, said):
    before = service.engine.tokens
    body = {"query": QUERY, "documents": ["a"], **fields}
    assert said in service.refusal("/v1/rerank", **body)["message"]
    assert service.engine.tokens == before


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ({"prompt": "{query} {text}"}, "needs {query} and one {document}"),
        ({"prompt": "{query} {document}"}, "{query} after {document}"),
        ({"prompt": "{query} {document}", "candidates": ["a"]}, "two fixed `candidates`"),
        ({"prompt": "{document} {query}", "threshold": 0.5}, "no meaning beside `rerank`"),
    ],
)
def test_a_task_that_cannot_rank_says_why(service, task, said):
    assert said in service.refusal(task=task | {"rerank": {}}, input={})["message"]
