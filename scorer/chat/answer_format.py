"""What `response_format` or `structured_outputs` demands, as the format of a structural tag."""

from dataclasses import dataclass
from typing import Any

from scorer.chat.json_schemas import check_size, checked_schema, excess
from scorer.chat.loose_schemas import Detail, LooseSchema
from scorer.chat.requests import ChatRequest, GenerationRequest, ResponseFormat, StructuredOutputs
from scorer.errors import InvalidRequest


@dataclass(frozen=True)
class AnswerFormat:
    format: dict[str, Any]
    param: str


def answer_format(request: GenerationRequest, detail: Detail = Detail.FULL) -> AnswerFormat | None:
    wanted = request.response_format if isinstance(request, ChatRequest) else None
    schema = _response_schema(wanted, detail) if wanted else None
    if request.structured_outputs is None:
        return None if schema is None else AnswerFormat(_json(schema), "response_format")
    param = "structured_outputs"
    if schema is not None:
        raise InvalidRequest(f"Send only one of `response_format` and `{param}`.", param=param)
    return AnswerFormat(_structured(request.structured_outputs, param), param)


def _response_schema(wanted: ResponseFormat, detail: Detail) -> dict[str, Any] | None:
    named, param = wanted.json_schema, "response_format.json_schema"
    if (wanted.type == "json_schema") != (named is not None):
        raise InvalidRequest(
            f'`{param}` is required with the type "json_schema", and only with it.', param=param
        )
    if named is None or named.schema is None:
        return None if wanted.type == "text" else _any_object()
    if named.strict is False:
        return LooseSchema(named.schema, bool(excess(named.schema))).enforceable(detail)
    return checked_schema(named.schema, f"{param}.schema")


def _structured(wanted: StructuredOutputs, param: str) -> dict[str, Any]:
    given = (wanted.choice, wanted.regex, wanted.json, wanted.json_object or None)
    if sum(each is not None for each in given) != 1:
        raise InvalidRequest(
            f"`{param}` needs exactly one of `choice`, `regex`, `json` and `json_object`.",
            param=param,
        )
    check_size(wanted, param)
    if wanted.choice is not None:
        texts = [{"type": "const_string", "value": text} for text in dict.fromkeys(wanted.choice)]
        return {"type": "or", "elements": texts}
    if wanted.regex is not None:
        return {"type": "regex", "pattern": wanted.regex}
    schema = _any_object() if wanted.json is None else checked_schema(wanted.json, f"{param}.json")
    return _json(schema)


def _any_object() -> dict[str, Any]:
    return {"type": "object", "additionalProperties": True}


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": schema}
