"""/v1/responses, through the official client."""

import asyncio
import json
from typing import Literal

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from scorer.engine.interface import Step, Token
from tests.support.openai_client import chat, client, favouring, tool, user
from tests.support.reference import TOLERANCE
from tests.support.scripted import CountingEngine, scripted

RESPONSES = "/v1/responses"
LOGPROBS = {"include": ["message.output_text.logprobs"], "top_logprobs": 3}


class Lamp(pydantic.BaseModel):
    on: bool
    level: Literal[1, 2]


LAMP = {"type": "function", "name": "lamp", "parameters": Lamp.model_json_schema(), "strict": False}


def whole(server, **options):
    reply = client(server).responses.with_raw_response.create(model="any", temperature=0, **options)
    return Response.model_validate_json(reply.text)


def streamed(server, **options):
    """Every event must be valid by the client's own types, and add up to the last."""
    with client(server).responses.stream(model="any", temperature=0, **options) as stream:
        events = list(stream)
    for event in events:
        pydantic.TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict(warnings=False))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    reply = events[-1].response
    deltas = [event for event in events if event.type == "response.output_text.delta"]
    assert "".join(event.delta for event in deltas) == reply.output_text
    done = [event.item.id for event in events if event.type == "response.output_item.done"]
    assert done == [item.id for item in reply.output]
    return reply


both_ways = pytest.mark.parametrize("send", [whole, streamed])


@both_ways
def test_the_text_and_its_logprobs_are_chats(tree, send):
    asked = "Is ice cold? Answer in one word."
    messages = [{"role": "system", "content": "Be brief."}, *user(asked)]
    theirs = chat(tree, messages, max_tokens=12, logprobs=True, top_logprobs=3)
    ours = send(tree, instructions="Be brief.", input=asked, max_output_tokens=12, **LOGPROBS)
    (choice,), ((part,),) = theirs.choices, (item.content for item in ours.output)
    assert part.text == choice.message.content
    assert ours.status == {"stop": "completed", "length": "incomplete"}[choice.finish_reason]
    for one, other in zip(part.logprobs, choice.logprobs.content, strict=True):
        for a, b in zip([one, *one.top_logprobs], [other, *other.top_logprobs], strict=True):
            assert (a.bytes, a.logprob) == (b.bytes, pytest.approx(b.logprob, abs=TOLERANCE))
    assert ours.usage.total_tokens == theirs.usage.total_tokens


@both_ways
def test_a_call_and_its_output_go_back_as_they_do_in_chat(qwen3, send):
    choice = {"type": "function", "name": "lamp"}
    first = send(qwen3, input="Lamp on.", tools=[LAMP], tool_choice=choice, max_output_tokens=250)
    (call,) = first.output
    Lamp.model_validate_json(call.arguments)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Done."}
    options = {"tool_choice": "auto", "max_output_tokens": 3, "tools": [LAMP]}
    second = send(qwen3, input=[*user("Lamp on."), call.to_dict(), result], **options)
    function = {"name": "lamp", "arguments": call.arguments}
    messages = [
        *user("Lamp on."),
        {
            "role": "assistant",
            "tool_calls": [{"id": "1", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "1", "content": "Done."},
    ]
    tools = [tool("lamp", LAMP["parameters"], strict=False)]
    theirs = chat(qwen3, messages, tools=tools, max_tokens=3)
    assert second.usage.input_tokens == theirs.usage.prompt_tokens
    assert second.output_text == theirs.choices[0].message.content
    assert second.incomplete_details.reason == "max_output_tokens"


def test_typed_output(qwen3):
    options = {"model": "any", "input": "Lamp?", "text_format": Lamp, "max_output_tokens": 200}
    assert isinstance(client(qwen3).responses.parse(**options).output_parsed, Lamp)


@both_ways
def test_a_thought_is_an_item_that_can_be_sent_back(qwen3, send):
    options = {"max_output_tokens": 3, "extra_body": {"logit_bias": favouring(qwen3, " owl")}}
    reply = send(qwen3, input="Hi", reasoning={"effort": "low"}, **options)
    assert reply.output[0].content[0].text == " owl" * 3 and not reply.output_text
    assert reply.usage.output_tokens_details.reasoning_tokens == 3
    history = [*user("Hi"), *(item.to_dict() for item in reply.output), *user("And?")]
    assert send(qwen3, input=history, **options).output_text == " owl" * 3


def test_a_finished_message_is_not_continued(qwen3):
    def tokens(**status):
        history = [*user("Hi"), {"role": "assistant", "content": "Hello", **status}]
        return whole(qwen3, input=history, max_output_tokens=1).usage.input_tokens

    begun = chat(qwen3, [*user("Hi"), {"role": "assistant", "content": "Hello"}], max_tokens=1)
    assert tokens(status="incomplete") == begun.usage.prompt_tokens != tokens()


def test_a_stream_that_runs_out_of_time_ends_with_an_error_event():
    class Slow(CountingEngine):
        async def generate(self, prompt, sampling):
            yield Step([Token(1315)], None, [])
            await asyncio.sleep(60)

    with scripted(Slow(), request_timeout=0.5) as service:
        text = service.http.post(RESPONSES, json={"input": "Hi", "stream": True}).text
    name, data = text.split("\n\n")[-2].splitlines()
    assert (name, json.loads(data[6:])["code"]) == ("event: error", "timeout")


def test_events_are_named(qwen3):
    text = qwen3.http.post(
        RESPONSES, json={"input": "Hi", "stream": True, "max_output_tokens": 1}
    ).text
    name, data = text.split("\n\n")[0].splitlines()
    assert name == "event: response.created" and not json.loads(data[6:])["response"]["store"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "param", "said"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "whole conversation"),
        ({"conversation": {"id": "conv_1"}}, "conversation", "whole conversation"),
        ({"background": True}, "background", "stores nothing"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0]", "`store` to false"),
        ({"input": [{"id": "msg_1"}]}, "input[0]", "`store` to false"),
        ({"input": [{"type": "function_call_output"}]}, "input[0].output", "is required"),
        ({"input": user([{"type": "input_file"}])}, "input[0].content[0]", "input_file"),
        ({"input": "owl " * 3000}, "input", "`input` has"),
        ({"tools": [{"type": "web_search"}]}, "tools[0]", "function tools"),
        (
            {"text": {"format": {"type": "json_schema", "schema": {"type": "owl"}}}},
            "text.format.schema",
            "`text.format.schema`",
        ),
    ],
)
def test_a_refusal_names_the_field_and_the_remedy(qwen3, fields, param, said, stream):
    with pytest.raises(openai.BadRequestError) as refused:
        client(qwen3).responses.create(model="any", stream=stream, **{"input": "Hi", **fields})
    assert refused.value.param == param and said in refused.value.body["message"]


@pytest.mark.sweep
@pytest.mark.parametrize("stream", [False, True])
def test_the_agents_sdk_runs_a_tool_and_gives_typed_output(tree, stream):
    import agents

    agents.set_tracing_disabled(True)  # Or it would report to OpenAI.
    called = []

    @agents.function_tool(is_enabled=lambda *_: not called)  # This model would never stop.
    def lamp_is_on(room: Literal["hall", "attic"]) -> bool:
        """Whether the room's lamp is on."""
        called.append(room)
        return True

    async def run():
        async with openai.AsyncOpenAI(base_url=f"{tree.url}/v1", api_key="none") as own:
            agent = agents.Agent(
                name="Caretaker",
                model=agents.OpenAIResponsesModel("any", own),
                tools=[lamp_is_on],
                output_type=Lamp,
                model_settings=agents.ModelSettings(
                    temperature=0, tool_choice="required", parallel_tool_calls=False
                ),
            )
            asked = "Is the hall's lamp on? Reply in JSON."
            if not stream:
                return await agents.Runner.run(agent, asked)
            result = agents.Runner.run_streamed(agent, asked)
            assert [event async for event in result.stream_events()]
            return result

    assert isinstance(asyncio.run(run()).final_output, Lamp) and called
