"""The `rerank` table of a task that ranks documents for a query."""

import re
from typing import Annotated

from msgspec import Meta, Struct

RERANK = "rerank"  # The name of the task that the rerank routes use.
BOUNDARY = "|"  # No token spans this placeholder.
PLACEHOLDERS = {"query", "document", "instruction", BOUNDARY}
# A row has `documents`, or just one `document`.
COLUMNS = ["query", "documents", "document", "instruction"]
ONLY_RANKS = "A task that ranks documents works only in `batch` and `eval`."

_PLAIN_RECIPE = "query-likelihood"
_RERANKERS = {"qwen3-reranker": r"qwen3.reranker", "mxbai-rerank-v2": r"mxbai.rerank.[a-z]+.v2"}
RECIPES = (_PLAIN_RECIPE, *_RERANKERS)  # Built-in tasks.


class Rerank(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A document's log-odds are `scale * x + bias`, where x is the log-odds of the second of two
    candidates. Without candidates, x comes from the query's likelihood."""

    instruction: str = ""  # For a request that has none.
    instruction_format: str = "{instruction}"  # What fills that placeholder, if there is one.
    window_tokens: Annotated[int, Meta(ge=32)] = 512
    answer_weight: Annotated[float, Meta(ge=0, le=100)] = 0.0
    overlap_weight: Annotated[float, Meta(ge=0, le=100)] = 0.0
    scale: Annotated[float, Meta(gt=0, le=100)] = 1.0
    bias: Annotated[float, Meta(ge=-100, le=100)] = 0.0


def recipe_for(model: str) -> str:
    """The built-in task that suits a model's name or path."""
    known = (name for name, pattern in _RERANKERS.items() if re.search(pattern, model, re.I))
    return next(known, _PLAIN_RECIPE)
