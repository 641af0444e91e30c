"""One loaded model, two ways to read it, and the choice between them."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from scorer.engine.interface import (
    HiddenShape,
    ModelInfo,
    Query,
    QueryResult,
    Sampling,
    Step,
    ToolSyntax,
)
from scorer.engine.tree.messages import GRAPHS
from scorer.engine.tree.scheduler import TreeScheduler
from scorer.engine.vllm import checkpoint, generation, parsers
from scorer.engine.vllm.connection import Connection, WorkerFailed
from scorer.engine.vllm.generation import echo_query, echo_step, end_tokens
from scorer.engine.vllm.grammar import GrammarTrial
from scorer.engine.vllm.images import Images
from scorer.engine.vllm.log import VllmLog
from scorer.engine.vllm.portable import PortablePath
from scorer.engine.vllm.tree_setup import TreePass, TreePassRefused
from scorer.engine.vllm.vision import family_of
from scorer.errors import TooLong, Unavailable
from scorer.runtime.trace import current_trace
from scorer.settings import Settings
from scorer.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)


class VllmEngine:
    def __init__(
        self,
        connection: Connection,
        portable: PortablePath,
        tree: TreePass | TreePassRefused,
        settings: Settings,
        vllm_log: VllmLog,
    ) -> None:
        config = connection.llm.vllm_config
        model, hidden = config.model_config, None
        if isinstance(tree, TreePass) and tree.opened.layers:
            longest = min(tree.scheduler.max_slots, model.max_model_len)
            hidden = HiddenShape(tree.opened.layers, model.get_hidden_size(), longest)
        self._hf_tokenizer = checkpoint.tokenizer_of(connection.llm)
        self.tokenizer = Tokenizer(self._hf_tokenizer)
        vision = family_of(connection.llm, self.tokenizer, settings.max_image_tiles)
        if not isinstance(vision, str):
            connection.images = Images(connection.llm, vision, connection.call_worker)
        self.info = ModelInfo(
            model.served_model_name,
            model.max_model_len,
            model.get_vocab_size(),
            precision=" ".join(filter(None, (connection.dtype, model.quantization))),
            hidden=hidden,
            thought_markers=parsers.thought_markers(connection.llm),
            pass_tokens=config.scheduler_config.max_num_batched_tokens,
            max_sequences=config.scheduler_config.max_num_seqs,
            fingerprint=checkpoint.fingerprint_of(connection.llm),
            vision=vision,
        )
        self._end_tokens = end_tokens(model, self._hf_tokenizer)
        self.connection = connection
        self._on_cpu = config.device_config.device_type == "cpu"
        self.portable = portable
        self.tree = tree.scheduler if isinstance(tree, TreePass) else None
        self._tree_has_graphs = isinstance(tree, TreePass) and GRAPHS in tree.opened.kernels
        self.rejected_kernels = tree.opened.rejected if isinstance(tree, TreePass) else {}
        self.self_test_failed = isinstance(tree, TreePassRefused) and tree.faulty
        self.path_taken = (
            f"the tree pass, {tree}" if self.tree else f"the portable path. No tree pass: {tree}"
        )
        self._log = vllm_log
        self._grammar_trial = GrammarTrial(self._hf_tokenizer, self.info.vocab_size)
        tool_parser = settings.tool_call_parser
        self._tool_parser = tool_parser or parsers.tool_parser_for(self.tokenizer)
        if tool_parser:  # One that does not suit the model fails now, not in a request.
            parsers.tool_parser_class(tool_parser)(self._hf_tokenizer)

    async def read(self, query: Query) -> QueryResult:
        with self.portable.policy.present(query.low_priority):
            if query.state_requests:
                return await self._read_hidden(query)
            return await self._try_tree(query) or await self.portable.read(query)

    async def _try_tree(self, query: Query) -> QueryResult | None:
        if self.tree and self._tree_is_cheaper(self.tree, query):
            try:
                return await self._read_tree(self.tree, query)
            except WorkerFailed as failure:  # As a rule, it has run out of memory.
                log.warning("A tree pass failed, so the portable path answers: %s", failure)
        return None

    async def _read_tree(self, tree: TreeScheduler, query: Query) -> QueryResult:
        if not (query.images and self.connection.images):
            return await tree.read(query)
        images = [image for _, image in query.images]
        async with self.connection.images.encoded(images, query.low_priority):
            return await tree.read(query)

    async def _read_hidden(self, query: Query) -> QueryResult:
        """Only the tree pass can, so there is nothing to fall back on."""
        assert self.tree is not None
        if not self.tree.fits(query):
            limit = f"{self.tree.max_slots:,} (--tree-cache-tokens)"
            raise TooLong("input", f"has more tokens than hidden states can be read for: {limit}.")
        try:
            return await self._read_tree(self.tree, query)
        except WorkerFailed as failure:
            log.warning("A tree pass failed: %s", failure)
            raise Unavailable(
                "The model's pass failed. Retry shortly.", code="pass_failed"
            ) from None

    def _tree_is_cheaper(self, tree: TreeScheduler, query: Query) -> bool:
        if not tree.fits(query):
            return False
        if len(query.trie) > 1 or query.settled is not None or query.echo is not None:
            return True  # vLLM would compute a part of the context again for every node.
        if query.images:
            return True  # vLLM would have them processed again.
        if not self._on_cpu:
            return self._tree_has_graphs  # One read either way, and vLLM's always has them.
        if tree.keeps_states:
            return True  # vLLM resumes a hybrid model only where an earlier request stopped.
        cached = self.portable.probably_cached(query)
        return not cached or tree.stored_length(query) >= cached

    async def generate(self, prompt: list[int], sampling: Sampling) -> AsyncGenerator[Step, None]:
        result = None
        if query := echo_query(prompt, sampling):
            with self.portable.policy.present(query.low_priority):
                result = await self._try_tree(query)
        if result:
            current_trace().count(result.path, result.computed_tokens, result.cached_tokens)
            yield echo_step(result, sampling, self._end_tokens)
            return
        async with aclosing(generation.generate(self.connection, prompt, sampling)) as steps:
            async for step in steps:
                yield step

    async def validate_grammar(self, grammar: str) -> str | None:
        return await self._grammar_trial.objection(grammar)

    def tool_syntax(self, tools: list[dict[str, Any]]) -> ToolSyntax | None:
        if self._tool_parser is None:
            return None
        return parsers.ToolParser(self._tool_parser, self._hf_tokenizer, tools)

    def plain_tool_syntax(self, tools: list[dict[str, Any]]) -> ToolSyntax:
        return parsers.ToolParser(parsers.PLAIN_TOOL_PARSER, self._hf_tokenizer, tools)

    def check_health(self) -> None:
        self.connection.check_health()

    async def stopped(self) -> str:
        await self.connection.died()
        return (
            self._log.first_error() or "It left no message; the system may have run out of memory."
        )

    async def close(self) -> None:
        self.connection.close()
