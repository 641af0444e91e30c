"""A schema that is not `strict`: the grammar holds what it can, and the rest is checked after."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from scorer.chat.arguments import mismatch
from scorer.chat.loose_schemas import Detail, LooseSchema
from tests.support.openai_client import CHAT, chat, favouring, named, object_with, tool, user

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
EITHER = [{"required": ["x"]}, {"required": ["y"]}]


@pytest.mark.parametrize(
    ("schema", "enforced"),
    [
        ({"type": "array", "items": TEXT, "uniqueItems": True}, {"type": "array", "items": TEXT}),
        ({**TEXT, "pattern": r"^(?!\.)\w+$", "maxLength": 9}, {**TEXT, "maxLength": 9}),
        ({**WHOLE, "minimum": 0, "exclusiveMinimum": True}, {**WHOLE, "minimum": 0}),
        ({"type": "array", "items": [TEXT, WHOLE]}, {"type": "array", "items": True}),
        ({**TEXT, "required": True, "description": None}, TEXT),
        ({**TEXT, "$ref": "#/components/schemas/Name"}, TEXT),
        ({"properties": {"x": TEXT}, "anyOf": EITHER}, {"properties": {"x": TEXT}}),
        (
            {"properties": {"x": TEXT}, "oneOf": [{"properties": {"y": TEXT}}]},
            {"properties": {"x": TEXT}, "additionalProperties": True},
        ),
        (
            {"patternProperties": {"^x": TEXT}, "additionalProperties": False},
            {"additionalProperties": True},
        ),
    ],
)
def test_only_what_a_grammar_cannot_hold_is_dropped(schema, enforced):
    loose = LooseSchema(object_with(schema), too_large=False)
    assert loose.enforceable(Detail.FULL) == object_with(enforced)


KEYWORDS = st.sampled_from(
    "type properties required items prefixItems anyOf oneOf allOf $ref $defs $id $anchor enum not "
    "if then pattern patternProperties additionalProperties minItems propertyNames a".split()
)
JUNK = st.recursive(
    st.sampled_from([None, True, False, 2, -1.5, "a", "object", "array", "#", "#/$defs/a", "#a"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS, inner, max_size=4),
)


@settings(max_examples=60)
@given(st.dictionaries(KEYWORDS, JUNK, max_size=5), st.booleans())
def test_any_json_gives_a_valid_schema(junk, too_large):
    loose = LooseSchema(junk, too_large)
    for schema in (loose.checkable, *map(loose.enforceable, Detail)):
        Draft202012Validator.check_schema(schema)


@pytest.mark.parametrize(
    ("pattern", "text", "problem"),
    [
        (r"^(?!-)\p{L}+$", "-é", "it breaks `pattern`"),
        (r"^(?!-)\p{L}+$", "é", None),
        ("[a-", "a", None),
        ("^(a|aa)+$", "a" * 200 + "!", None),  # Given up on.
        ("((a{999}){999}){999}", "a", None),
    ],
)
def test_a_pattern_is_checked_with_bounded_work(pattern, text, problem):
    assert mismatch(json.dumps(text), {"pattern": pattern}) == problem


@pytest.mark.parametrize("frames", range(6))
def test_a_check_that_goes_round_for_ever_is_given_up_wherever_the_stack_ends(frames):
    def check(left):
        return check(left - 1) if left else mismatch("1", {"if": {"$ref": "#"}})

    assert "could not be checked" in check(frames)


@pytest.mark.parametrize("name", ["qwen3", "hybrid"])
def test_the_rest_is_enforced_and_what_was_dropped_is_checked(engines, name):
    pair = {"type": "array", "prefixItems": [{"const": 3}] * 2, "items": False, "uniqueItems": True}
    server, allowed = engines(name), {"mode": "required", "tools": [named("pair")]}
    reply = chat(
        server,
        "Go.",
        tools=[tool("other"), tool("pair", object_with({**pair, "minItems": 2}))],
        tool_choice={"type": "allowed_tools", "allowed_tools": allowed},
        parallel_tool_calls=False,
        max_tokens=250,
    )
    (call,) = reply.choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("pair", {"a": [3, 3]})
    assert '"pair" does not fit its schema: it breaks `properties/a/uniqueItems`' in server.log


def test_what_does_not_compile_keeps_its_shape_unless_it_is_strict(qwen3):
    schema = object_with(object_with({"anyOf": [{"const": 4}, {**TEXT, "pattern": "[a-"}]}))
    options = {"tool_choice": named("f"), "logit_bias": favouring(qwen3, " 4"), "max_tokens": 250}
    (call,) = chat(qwen3, "Go.", tools=[tool("f", schema)], **options).choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {"a": {"a": 4}}
    tools = [tool("g"), tool("f", schema, strict=True)]
    assert qwen3.refusal(CHAT, messages=user("Go."), tools=tools)["code"] == "invalid_schema"
