"""What to use in place of a route that clients of other services expect."""

_CHAT = "Use POST /v1/chat/completions"
_BASE_URL = "An OpenAI client's base URL must end in /v1, once. "
_ADVICE = {
    "responses": f"There is no Responses API here. {_CHAT}: `client.chat.completions.create` in "
    "the openai package, `use_responses_api=False` in LangChain. ",
    "messages": f"There is no Messages API here. {_CHAT}, with an OpenAI client. ",
    "batches": "Run a file of requests with `scorer batch`. ",
    "rerank": 'To rank texts, ask about each on POST /v1/score, with `candidates` "yes" and "no". ',
    "moderations": "There is no Moderations API here. To check a text for prompt injection, use "
    'POST /v1/guard. For another rule, ask about it on POST /v1/score, with `candidates` "yes" '
    'and "no". ',
    "embeddings": "This service makes no embeddings; for those, run an embedding model with `vllm "
    "serve`. To classify or compare texts, ask about them on POST /v1/score. ",
    "chat": f"{_CHAT}. {_BASE_URL}",
    "completions": _BASE_URL,
    "models": f"GET /v1/models lists the model. {_BASE_URL}",
}


def advice_for(path: str) -> str:
    """Sentences that end in a space, or nothing."""
    first = next((step for step in path.split("/") if step not in ("", "v1")), "")
    return _ADVICE.get(first, "")
