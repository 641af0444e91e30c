"""LangChain's own client, as an agent uses it."""

from typing import Literal

import pydantic
import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from tests.support.openai_client import favouring

pytestmark = pytest.mark.sweep


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


def model(server, **options):
    return ChatOpenAI(
        base_url=f"{server.url}/v1",
        api_key="none",
        model="any",
        temperature=0,
        max_retries=0,
        **{"max_tokens": 32_000, **options},
    )


@tool
def paint(
    colours: pydantic.conset(Literal["red", "blue"], min_length=1, max_length=1),
    coats: Literal[1, 2],
):
    """Paints the door."""
    return f"Painted {coats} times."


class Verdict(pydantic.BaseModel):
    """Whether the review is kind."""

    kind: bool
    stars: Literal[1, 5]


def test_an_agent_loop(qwen3):
    agent = model(qwen3).bind_tools([paint], tool_choice="any", parallel_tool_calls=False)
    assert agent.kwargs["tools"][0]["function"]["parameters"]["properties"]["colours"][
        "uniqueItems"
    ]
    messages = [SystemMessage("You paint."), HumanMessage("Paint the door.", name="ines")]
    first, *rest = agent.stream(messages)
    asked = sum(rest, first)
    (call,) = asked.tool_calls
    assert call["args"] == agent.invoke(messages).tool_calls[0]["args"]

    broken = {"id": "c0", "name": "paint", "args": '{"coats": ', "error": None}
    messages += [AIMessage("", invalid_tool_calls=[broken]), ToolMessage("Bad.", tool_call_id="c0")]
    messages += [asked, paint.invoke(call)]
    assert messages[-1].content.startswith("Painted")
    closing = model(qwen3, max_tokens=2, logit_bias=favouring(qwen3, " done"))
    assert closing.bind_tools([paint]).invoke(messages).content == " done done"


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_structured_output(qwen3, method):
    ask = model(qwen3).with_structured_output
    assert isinstance(ask(Verdict, method=method).invoke("Lovely."), Verdict)
    schema = paint.args_schema.model_json_schema()
    assert ask(schema, method=method).invoke("Paint.")["coats"] in (1, 2)


def test_a_stream_is_the_whole_reply(qwen3):
    chat = model(qwen3, max_tokens=5, stream_usage=True, logprobs=True)
    first, *rest = chat.stream("Hi")
    streamed, whole = sum(rest, first), chat.invoke("Hi")
    assert len(rest) > 1 and streamed.content == whole.content
    assert streamed.usage_metadata["total_tokens"] == whole.usage_metadata["total_tokens"]
    assert len(streamed.response_metadata["logprobs"]["content"]) == 5
