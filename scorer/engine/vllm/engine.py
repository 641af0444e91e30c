"""One loaded model, two ways to read it, and the choice between them."""

from collections.abc import AsyncGenerator
from typing import Any

from scorer.engine.interface import ModelInfo, Query, Reading, Sampling, Step, ToolSyntax
from scorer.engine.tree.scheduler import TreeScheduler
from scorer.engine.vllm import generation, parsers
from scorer.engine.vllm.connection import Connection
from scorer.engine.vllm.grammar import GrammarTrial
from scorer.engine.vllm.log import VllmLog
from scorer.engine.vllm.portable import PortablePath
from scorer.text.tokenizer import Tokenizer


class VllmEngine:
    def __init__(
        self,
        connection: Connection,
        portable: PortablePath,
        tree: TreeScheduler | None,
        tool_parser: str | None,
        log: VllmLog,
    ) -> None:
        config = connection.llm.vllm_config
        self.info = ModelInfo(
            config.model_config.served_model_name,
            config.model_config.max_model_len,
            config.model_config.get_vocab_size(),
            parsers.thought_markers(connection.llm),
        )
        self._hf_tokenizer = connection.llm.get_tokenizer()
        self.tokenizer = Tokenizer(self._hf_tokenizer)
        self._connection = connection
        self._on_cpu = config.device_config.device_type == "cpu"
        self._portable = portable
        self._tree = tree
        self._log = log
        self._grammar_trial = GrammarTrial(self._hf_tokenizer, self.info.vocab_size)
        self._tool_parser = tool_parser or parsers.tool_parser_for(self.tokenizer)
        if tool_parser:  # One that does not suit the model fails now, not in a request.
            parsers.tool_parser_class(tool_parser)(self._hf_tokenizer)

    async def read(self, query: Query) -> Reading:
        if self._tree and self._tree_is_cheaper(self._tree, query):
            return await self._tree.read(query)
        return await self._portable.read(query)

    def _tree_is_cheaper(self, tree: TreeScheduler, query: Query) -> bool:
        if not tree.fits(query):
            return False
        if len(query.trie) > 1:
            return True  # vLLM would compute a part of the context again for every node.
        if not self._on_cpu:
            return False  # One read either way, and only vLLM's has CUDA graphs.
        cached = self._portable.probably_cached(query.context)
        return not cached or tree.store.known_length(query.context) >= cached

    def generate(self, prompt: list[int], sampling: Sampling) -> AsyncGenerator[Step, None]:
        return generation.generate(self._connection, prompt, sampling)

    async def grammar_objection(self, grammar: str) -> str | None:
        return await self._grammar_trial.objection(grammar)

    def tool_syntax(self, tools: list[dict[str, Any]]) -> ToolSyntax | None:
        if self._tool_parser is None:
            return None
        return parsers.ToolParser(self._tool_parser, self._hf_tokenizer, tools)

    def plain_tool_syntax(self, tools: list[dict[str, Any]]) -> ToolSyntax:
        return parsers.ToolParser(parsers.PLAIN_TOOL_PARSER, self._hf_tokenizer, tools)

    def check_health(self) -> None:
        self._connection.check_alive()

    async def stopped(self) -> str:
        await self._connection.died()
        return (
            self._log.first_error() or "It left no message; the system may have run out of memory."
        )

    async def close(self) -> None:
        self._connection.close()
