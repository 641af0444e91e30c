"""The official client, pointed at a test server."""

import functools

import openai

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


@functools.cache
def client(server):
    return openai.OpenAI(
        base_url=f"{server.url}/v1",
        api_key=server.api_key or "none",
        max_retries=0,
    )


def user(text):
    return [{"role": "user", "content": text}]


def _chat_options(server, messages, options):
    messages = user(messages) if isinstance(messages, str) else messages
    return {"model": server.model, "messages": messages, "temperature": 0, **options}


def chat(server, messages, **options):
    """Greedy unless told otherwise. `messages` may be just the user's text."""
    return client(server).chat.completions.create(**_chat_options(server, messages, options))


def streamed_chat(server, messages, **options):
    """The reply as the client's own helper puts it together from a stream."""
    with client(server).chat.completions.stream(
        **_chat_options(server, messages, options)
    ) as events:
        for _ in events:
            pass
        return events.current_completion_snapshot


def complete(server, prompt, **options):
    options = {"model": server.model, "temperature": 0, **options}
    return client(server).completions.create(prompt=prompt, **options)


def token_ids(server, text):
    return server.post("/tokenize", prompt=text, add_special_tokens=False)["tokens"]


def favouring(server, text):
    """A `logit_bias` under which the model writes only the tokens of `text`."""
    return {str(token): 100 for token in token_ids(server, text)}


def joined_bytes(choice):
    return b"".join(bytes(entry.bytes) for entry in choice.logprobs.content)


def tool(name, parameters=None, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def named(name):
    return {"type": "function", "function": {"name": name}}


def answer_in(schema, **more):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, **more}}


def object_with(value):
    return {"type": "object", "properties": {"a": value}, "required": ["a"]}
