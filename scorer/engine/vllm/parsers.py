"""What vLLM knows about each model family's way to write thoughts and tool calls."""

from typing import Any

from scorer.errors import ScorerError
from scorer.protocol.decoding import suggestion
from scorer.text.tokenizer import Tokenizer

PLAIN_TOOL_PARSER = "hermes"
# vLLM's parsers, by what a chat template for them contains. The first that fits is taken.
_SIGNS = {
    "qwen3_coder": ("<tool_call>", "<function=", "<parameter="),
    "glm47": ("<tool_call>", "<arg_key>"),
    "hermes": ("<tool_call>",),
    "llama3_json": ("<|start_header_id|>", '"parameters": '),
}


def thought_markers(llm: Any) -> tuple[str, str] | None:
    """The texts around a thought, according to `--reasoning-parser`, if that is set."""
    if not (name := llm.vllm_config.structured_outputs_config.reasoning_parser):
        return None
    from vllm.reasoning import ReasoningParserManager

    parser = ReasoningParserManager.get_reasoning_parser(name)(llm.get_tokenizer())
    if not (parser.reasoning_start_str and parser.reasoning_end_str):
        raise ScorerError(
            f"--reasoning-parser {name} does not say which texts open and close a thought, so "
            "scorer cannot use it. Start without it."
        )
    return parser.reasoning_start_str, parser.reasoning_end_str


def tool_parser_for(tokenizer: Tokenizer) -> str | None:
    if not tokenizer.template_knows_tools:
        return PLAIN_TOOL_PARSER
    source = tokenizer.template_source
    return next((name for name, signs in _SIGNS.items() if all(s in source for s in signs)), None)


def tool_parser_class(name: str) -> Any:
    from vllm.tool_parsers import ToolParserManager

    if name not in (known := ToolParserManager.list_registered()):
        raise ScorerError(f"vLLM has no --tool-call-parser {name!r}.{suggestion(name, known, 0)}")
    return ToolParserManager.get_tool_parser(name)


class ToolParser:
    """One of vLLM's tool parsers, as the `ToolSyntax` of one request's tools."""

    def __init__(self, name: str, hf_tokenizer: Any, tools: list[dict[str, Any]]) -> None:
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

        self._parser_class = tool_parser_class(name)
        self._hf_tokenizer = hf_tokenizer
        self._request = ChatCompletionRequest(messages=[], tools=tools, tool_choice="auto")

    def grammar(self, required: bool) -> dict[str, Any] | None:
        from vllm.tool_parsers import structural_tag_registry as registry

        family = self._parser_class.structural_tag_model
        if family not in registry.SUPPORTED_STRUCTURAL_TAG_MODELS:
            return None
        tag = registry.get_model_structural_tag(
            family,
            self._request.tools,
            "required" if required else "auto",
            reasoning=False,
            strict_level=registry.ToolStrictLevel.PARAMETER,  # Even if a tool is not `strict`.
        )
        described: dict[str, Any] = tag.model_dump(mode="json")["format"]
        return described

    def calls(self, text: str, typed: bool) -> tuple[str, list[tuple[str, str]]]:
        request = self._request.model_copy(deep=True)
        for tool in () if typed else request.tools:
            tool.function.parameters = None
        found = self._parser_class(self._hf_tokenizer, request.tools).extract_tool_calls(
            text, request
        )
        calls = [(call.function.name, call.function.arguments) for call in found.tool_calls]
        return (found.content or "", calls) if calls else (text, [])
