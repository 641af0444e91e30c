"""The engine: one loaded model, two ways to read it, and the choice between them."""

import math

from scorer.engine.backlog import Backlog
from scorer.engine.connection import Connection
from scorer.engine.interface import Query, Reading
from scorer.engine.portable import PortablePath
from scorer.engine.tree.scheduler import TreeScheduler
from scorer.errors import ScorerError
from scorer.trace import current_trace


class VllmEngine:
    def __init__(
        self,
        connection: Connection,
        portable: PortablePath,
        tree: TreeScheduler | None,
        backlog: Backlog,
    ) -> None:
        config = connection.llm.vllm_config
        self.model_name: str = config.model_config.served_model_name
        self.max_model_len: int = config.model_config.max_model_len
        self.vocab_size: int = config.model_config.get_vocab_size()
        self.hf_tokenizer = connection.llm.get_tokenizer()
        self.connection = connection
        self.backlog = backlog
        self._on_cpu = config.device_config.device_type == "cpu"
        self._portable = portable
        self._tree = tree

    async def read(self, query: Query) -> Reading:
        with self.backlog.hold(len(query.context) + len(query.trie) - 1):
            if self._tree and self._tree_is_cheaper(self._tree, query):
                path, reading = "tree", await self._tree.read(query)
            else:
                path, reading = "portable", await self._portable.read(query)
        current_trace().count(path, reading.computed_tokens, reading.cached_tokens)
        for logprobs in reading.logprobs.values():
            require_finite(sum(logprobs.values()))
        require_finite(sum(logprob for _, logprob in reading.top))
        return reading

    def _tree_is_cheaper(self, tree: TreeScheduler, query: Query) -> bool:
        if not tree.fits(query):
            return False
        if len(query.trie) > 1:
            return True  # vLLM would compute a part of the context again for every node.
        if not self._on_cpu:
            return False  # One read either way, and only vLLM's has CUDA graphs.
        cached = self._portable.probably_cached(query.context)
        return not cached or tree.store.known_length(query.context) >= cached


def require_finite(logprob: float) -> float:
    if not math.isfinite(logprob):
        raise ScorerError(
            f"The model produced {logprob} for this input. Try --dtype float32 or bfloat16.",
            code="non_finite_logprob",
        )
    return logprob
