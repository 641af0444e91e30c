"""Tool calls and JSON schemas."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest

from scorer.chat.arguments import mismatch, with_types
from scorer.chat.json_schemas import checked_schema
from tests.support.openai_client import (
    CHAT,
    answer_in,
    chat,
    client,
    favouring,
    joined_bytes,
    named,
    object_with,
    streamed_chat,
    tool,
    user,
)
from tests.support.reference import TOLERANCE

LAMP = {
    "type": "object",
    "properties": {"on": {"type": "boolean"}, "level": {"type": "integer", "enum": [1, 2]}},
    "required": ["on", "level"],
}
ASK = "Turn the lamp on, at level 2."


def assert_lamp_call(choice):
    (call,) = choice.message.tool_calls
    assert (call.function.name, choice.finish_reason) == ("lamp", "tool_calls")
    jsonschema.validate(json.loads(call.function.arguments), LAMP)


CALL_STARTS = {
    "tree": b"<tool_call>",  # Its template knows no tools.
    "qwen3": b"<tool_call>",
    "hybrid": b"<tool_call>\n<function=lamp>",
    "sliding": b'{"name": "lamp", "parameters": ',
}


@pytest.mark.parametrize("name", CALL_STARTS)
@pytest.mark.parametrize("send", [chat, streamed_chat])
def test_a_forced_call_has_the_declared_types(engines, name, send):
    if send is chat:
        options = {"tools": [tool("lamp", LAMP)], "tool_choice": "required"}
        options["parallel_tool_calls"] = False
    else:
        options = {"tools": [tool("wait"), tool("lamp", LAMP)], "tool_choice": named("lamp")}
    (choice,) = send(engines(name), ASK, max_tokens=250, logprobs=True, **options).choices
    assert_lamp_call(choice)
    assert not choice.message.content
    assert joined_bytes(choice).startswith(CALL_STARTS[name])


@pytest.mark.parametrize("name", ["qwen3", "hybrid"])
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "string", "enum": ["12"]}, "12"),
        ({"type": "string", "pattern": "^ab$"}, "ab"),
        ({"const": 12}, 12),
        ({"const": "true"}, "true"),
        ({"$ref": "#/$defs/twelve"}, 12),
        ({"anyOf": [{"$ref": "#/$defs/twelve"}]}, 12),
        ({"$ref": "#/$defs/either/anyOf/0"}, 12),
        ({"$ref": "#/$defs/a~1b"}, 12),
        ({"type": "null"}, None),
        ({"type": "array", "items": {"const": 1}, "minItems": 1, "maxItems": 1}, [1]),
        ({"type": "object", "properties": {"b": {"const": "1"}}, "required": ["b"]}, {"b": "1"}),
    ],
)
def test_an_argument_keeps_its_type_in_any_syntax(engines, name, schema, value):
    twelve = {"type": "integer", "enum": [12]}
    definitions = {"twelve": twelve, "a/b": twelve, "either": {"anyOf": [twelve, {"type": "null"}]}}
    parameters = {**object_with(schema), "$defs": definitions}
    options = {"tools": [tool("f", parameters)], "tool_choice": named("f"), "max_tokens": 250}
    (call,) = chat(engines(name), ASK, **options).choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {"a": value}


@pytest.mark.parametrize("name", ["qwen3", "hybrid"])
def test_auto_is_free_until_a_call_begins(engines, name):
    server, options = engines(name), {"tools": [tool("lamp", LAMP)], "parallel_tool_calls": False}
    (choice,) = chat(
        server, ASK, logit_bias=favouring(server, " river"), max_tokens=2, **options
    ).choices
    assert (choice.message.content, choice.message.tool_calls) == (" river river", None)
    calling = favouring(server, "<tool_call>")
    assert_lamp_call(chat(server, ASK, logit_bias=calling, max_tokens=250, **options).choices[0])


def test_a_reply_cut_short_has_only_its_finished_calls(qwen3):
    options = {"tools": [tool("wait")], "tool_choice": "required"}
    options["logit_bias"] = favouring(qwen3, "<tool_call>")
    (choice,) = chat(qwen3, ASK, max_tokens=3, **options).choices
    assert choice.message.content.startswith("<tool_call>") and not choice.message.tool_calls
    (choice,) = chat(qwen3, ASK, max_tokens=150, **options).choices
    assert choice.finish_reason == "length" and len(choice.message.tool_calls) > 1
    assert {call.function.arguments for call in choice.message.tool_calls} == {"{}"}


def test_a_template_that_knows_no_tools_still_shows_earlier_calls(tree):
    call = {"id": "1", "type": "function", "function": {"name": "lamp", "arguments": '{"on":true}'}}
    messages = [
        *user(ASK),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Done"},
    ]
    ids = tree.post("/tokenize", messages=messages)["tokens"]
    assert (
        '{"name": "lamp", "arguments": {"on": true}}'
        in tree.post("/detokenize", tokens=ids)["prompt"]
    )


class Level(pydantic.BaseModel):
    level: Literal[1, 2]


class Lamp(pydantic.BaseModel):
    on: bool
    setting: Level


def test_the_clients_parse_helper(tree):
    parse = client(tree).chat.completions.parse
    options = {"model": "x", "messages": user(ASK), "temperature": 0, "max_tokens": 120}
    assert isinstance(parse(response_format=Lamp, **options).choices[0].message.parsed, Lamp)
    reply = parse(tools=[openai.pydantic_function_tool(Lamp)], tool_choice=named("Lamp"), **options)
    assert isinstance(reply.choices[0].message.tool_calls[0].function.parsed_arguments, Lamp)


def test_json_object(qwen3):
    options = {"response_format": {"type": "json_object"}, "max_tokens": 40}
    assert (
        chat(qwen3, ASK, logit_bias=favouring(qwen3, "{}"), **options).choices[0].message.content
        == "{}"
    )


def test_with_tools_and_a_schema_the_reply_is_either(qwen3):
    options = {"tools": [tool("lamp", LAMP)], "parallel_tool_calls": False, "max_tokens": 250}
    options["response_format"] = answer_in({"const": 7})
    assert (
        chat(qwen3, ASK, logit_bias=favouring(qwen3, "7"), **options).choices[0].message.content
        == "7"
    )
    calling = favouring(qwen3, "<tool_call>")
    assert_lamp_call(chat(qwen3, ASK, logit_bias=calling, **options).choices[0])


def test_under_a_grammar_values_are_shares_of_the_allowed_tokens(tree):
    options = {"max_tokens": 1, "logprobs": True, "top_logprobs": 20}
    reply = chat(tree, "1 or 2?", response_format=answer_in({"enum": [1, 2]}), **options)
    found = {
        other.token: other.logprob for other in reply.choices[0].logprobs.content[0].top_logprobs
    }
    shares = tree.score(messages=user("1 or 2?"), candidates=["1", "2"])["probabilities"]
    assert found == pytest.approx(
        {label: math.log(p) for label, p in shares.items()}, abs=TOLERANCE
    )


BAD_PROPERTIES = {
    "unknown type": {"type": "wordy"},
    "broken pattern": {"type": "string", "pattern": "[a-"},
    "lookahead": {"type": "string", "pattern": "(?=a)b"},
    "empty enum": {"enum": []},
    "impossible range": {"type": "integer", "minimum": 2, "maximum": 1},
    "no value": False,
    "unsupported keyword": {"type": "integer", "multipleOf": 3},
    "ignored keyword": {"type": "string", "pattern": "a+", "maxLength": 3},
    "endless": {"$ref": "#"},
    "self reference": {"$ref": "#/properties/a"},
    "dangling reference": {"$ref": "#/$defs/missing"},
    "outside reference": {"$ref": "other.json"},
    "huge": {"enum": [f"word {number}" for number in range(20_000)]},
}


@pytest.mark.parametrize("case", BAD_PROPERTIES)
def test_a_bad_schema_is_refused(qwen3, case):
    schema = object_with(BAD_PROPERTIES[case])
    for param, value in {
        "response_format": answer_in(schema),
        "tools": [tool("f", schema, strict=True)],
    }.items():
        error = qwen3.refusal(CHAT, messages=user("Hi"), max_tokens=1, **{param: value})
        assert error["code"] == "invalid_schema" and error["param"].startswith(param)


@pytest.mark.parametrize("case", BAD_PROPERTIES)
def test_a_bad_schema_that_is_not_strict_blocks_nothing(qwen3, case):
    schema = object_with(BAD_PROPERTIES[case])
    options = {"response_format": answer_in(schema, strict=False), "max_tokens": 1}
    if case != "huge":  # A tool is part of the prompt, and that one does not fit the context.
        options["tools"] = [tool("f", schema)]
    assert chat(qwen3, "Hi", **options).choices[0].finish_reason == "length"


def test_a_schema_that_compiles_for_ever_holds_up_nobody(qwen3):
    patterns = {
        f"p{n}": {"type": "string", "pattern": f"^.{{{n % 99},100}}{n}$"} for n in range(500)
    }
    slow = answer_in({"type": "object", "properties": patterns})
    with ThreadPoolExecutor() as pool:
        refusal = pool.submit(qwen3.refusal, CHAT, messages=user("Hi"), response_format=slow)
        while not refusal.done():
            reply = chat(qwen3, "Hi", response_format=answer_in({"const": 7}))
            assert reply.choices[0].message.content == "7"
    assert "too complex" in refusal.result()["message"]


def test_a_schema_that_leaves_no_token_is_refused(qwen3):
    wanted = answer_in({"type": "string", "pattern": r"[^\s\S]"})
    assert (
        qwen3.refusal(CHAT, messages=user("Hi"), response_format=wanted)["code"] == "invalid_schema"
    )


def test_recursion_that_can_end_is_accepted(qwen3):
    schema = object_with({"anyOf": [{"$ref": "#"}, {"type": "null"}]})
    options = {"logit_bias": favouring(qwen3, " null"), "max_tokens": 120}
    reply = chat(qwen3, "Hi", response_format=answer_in(schema), **options)
    assert json.loads(reply.choices[0].message.content) == {"a": None}


def test_a_call_that_breaks_its_schema_is_logged_and_if_strict_withheld(qwen3):
    # A grammar reads `oneOf` as `anyOf`, and this value fits both.
    schema = object_with({"oneOf": [{"const": 1}, {"const": 1.0}]})
    reply = chat(qwen3, ASK, tools=[tool("twice", schema)], tool_choice=named("twice"))
    assert json.loads(reply.choices[0].message.tool_calls[0].function.arguments) == {"a": 1}
    assert 'call to "twice" does not fit its schema: it breaks `properties/a/oneOf`' in qwen3.log

    asked = {"tools": [tool("twice", schema, strict=True)], "tool_choice": named("twice")}
    assert qwen3.refusal(CHAT, 500, messages=user(ASK), **asked)["code"] == "invalid_tool_call"


def test_free_text_keeps_its_whitespace_and_stays_text():
    schema = {"properties": {"code": {"type": "string"}, "note": {"type": ["string", "null"]}}}
    typed = with_types(json.dumps({"code": "  12\n", "note": "null"}), schema)
    assert json.loads(typed) == {"code": "  12\n", "note": None}


def test_checking_a_value_takes_bounded_work():
    steps = {
        f"s{n}": {"anyOf": [{"$ref": f"#/$defs/s{n + 1}"}, {"$ref": f"#/$defs/s{n + 1}"}]}
        for n in range(40)
    }
    schema = {"$ref": "#/$defs/s0", "$defs": {**steps, "s40": {"type": "string"}}}
    assert "could not be checked" in mismatch("1", checked_schema(schema, "schema"))
