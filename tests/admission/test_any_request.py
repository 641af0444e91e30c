"""Requests for every route, built from the parts that multiply, against small limits."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scorer.server.routes import API
from tests.support.scripted import FITTED_GUARD, CountingEngine, HiddenStateEngine, scripted
from tests.support.waiting import IN_FLIGHT, QUEUED, eventually

TOKENS, REPLY_BYTES, CHARACTERS = 6000, 100_000, 60_000

counts = st.sampled_from([1, 1, 2, 3, 8, 30, 100])
texts = st.builds(
    lambda piece, times: piece * times,
    st.sampled_from([" river", " stone cold", "7", "龘", "\x01", " ", "`", "<|im_end|>"]),
    st.sampled_from([1, 1, 5, 20, 100, 3000]),
)
templates = st.builds(
    lambda piece, times: "{a}" + piece * times, st.sampled_from(["{a}", "{{", " so"]), counts
)


def repeated(parts):
    return st.builds(lambda part, times: [part] * times, parts, counts)


def numbered(parts):
    return repeated(parts).map(lambda each: [f" {n}{text}" for n, text in enumerate(each)])


def fields(optional=None, **required):
    return st.fixed_dictionaries(required, optional=optional or {})


def merged(*parts):
    return st.tuples(*parts).map(lambda each: {k: v for part in each for k, v in part.items()})


messages = repeated(fields(role=st.just("user"), content=texts))
prompts = fields(prompt=texts) | fields(messages=messages)
candidates = numbered(texts) | repeated(texts) | st.dictionaries(texts, numbered(texts), max_size=2)
options = fields(
    {"separator": texts, "top_logprobs": counts, "logprob_token_ids": repeated(counts)}
)
questions = fields(state=templates, instructions=st.just("Which?"), orders=counts)
windows = st.sampled_from([16, 200, 5000]).map(
    lambda chars: {"column": "a", "chars": chars, "overlap": chars // 2, "highest": " 0 x"}
)
tasks = merged(
    fields(prompt=templates) | fields(question=questions),
    fields(candidates=numbered(templates))
    | fields(candidates_from=st.just("b"))
    | fields(candidates=numbered(st.just(" x")), window=windows),
)
scores = merged(prompts, fields(candidates=candidates), options) | fields(
    task=tasks, input=fields(a=texts, b=numbered(texts))
)
generation = fields({"n": counts, "max_tokens": counts, "stream": st.booleans()})
alternatives = st.sampled_from([0, 1, 20])
ranked = fields(
    {"instruction": texts, "max_tokens_per_doc": counts, "return_documents": st.booleans()},
    query=texts,
    documents=numbered(texts) | repeated(texts),
)
BODIES = {
    "/v1/score": scores | fields(queries=texts | numbered(texts), documents=numbered(texts)),
    "/rerank": ranked | fields(query=texts, texts=numbered(texts), truncate=st.booleans()),
    "/v1/rerank": ranked,
    "/v2/rerank": ranked,
    "/v1/responses": fields(
        {"max_output_tokens": counts, "top_logprobs": alternatives, "stream": st.booleans()},
        input=texts | messages,
    ),
    "/v1/score/batch": merged(scores, fields(items=repeated(st.just({}))))
    | fields(items=repeated(scores)),
    "/v1/score/states": fields(task=tasks, inputs=repeated(fields(a=texts, b=numbered(texts)))),
    "/v1/guard": fields(text=texts),
    "/v1/guard/states": fields(text=texts),
    "/v1/decisions": fields(
        input=texts,
        questions=repeated(
            fields(
                type=st.just("choice"),
                instructions=texts,
                choices=numbered(texts).map(lambda values: [{"value": v} for v in values]),
            )
        ),
    ),
    "/v1/systemone": fields(
        state=texts | repeated(texts),
        questions=repeated(
            fields(type=st.just("choice"), criteria=numbered(texts).map(dict.fromkeys))
        ).map(lambda each: {f"q{n}": question for n, question in enumerate(each)}),
    ),
    "/v1/chat/completions": merged(
        generation,
        fields({"top_logprobs": alternatives}, messages=messages, logprobs=st.just(True)),
    ),
    "/v1/completions": merged(
        generation,
        fields(
            {"echo": st.booleans(), "logprobs": alternatives},
            prompt=texts | repeated(texts) | repeated(repeated(counts)),
        ),
    ),
    "/tokenize": merged(prompts, fields(return_token_strs=st.booleans())),
    "/detokenize": fields(tokens=repeated(st.integers(0, 49151)).map(lambda ids: ids * 400)),
}


@pytest.fixture
def service(path):
    limits = {
        "max_request_tokens": TOKENS,
        "max_reply_bytes": REPLY_BYTES,
        "max_expanded_chars": CHARACTERS,
        "max_body_bytes": 200_000,
        "max_candidate_tokens": 2000,
    }
    engine = HiddenStateEngine if path.endswith("/states") else CountingEngine
    with scripted(engine(max_tokens=512), task=(FITTED_GUARD,), **limits) as service:
        yield service


def test_every_route_that_takes_work_is_covered():
    taking = {path for route in API if "asked" in route.fn.__annotations__ for path in route.paths}
    assert taking == set(BODIES)


@pytest.mark.parametrize("path", BODIES)
def test_a_request_is_answered_or_refused_within_the_limits(service, path):
    statuses = set()

    @settings(max_examples=60)
    @given(BODIES[path])
    def check(body):
        before = service.engine.tokens
        response = service.http.post(path, json=body)
        statuses.add(response.status_code // 100)
        assert response.status_code in (200, 400, 413, 422), response.text
        assert "internal_error" not in response.text
        assert service.engine.tokens - before <= TOKENS
        assert body.get("stream") or len(response.content) <= REPLY_BYTES

    check()
    assert statuses == {2, 4}
    eventually(lambda: service.metric(IN_FLIGHT) == service.metric(QUEUED) == 0)
