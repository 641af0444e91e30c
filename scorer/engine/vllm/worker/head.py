"""From final hidden states to the logprobs that a pass's reads ask for."""

from typing import Any

import torch
from vllm.model_executor.layers.logits_processor import LogitsProcessor

from scorer.engine.tree.messages import RowRead, RowResult
from scorer.engine.vllm.worker.standing_in import standing_in

_LOGITS_AT_ONCE = 2**24  # Floats: 64 MiB.
_BLOCK = 128
_LIKELIEST_REDONE = 16
_REDONE_AT_ONCE = 1024


class Head:
    def __init__(self, model: Any, vocab_size: int, is_rough: bool) -> None:
        """`is_rough` says that the device's half-precision products give half-precision results."""
        self._model, self._vocab_size = model, vocab_size
        processors = (each for each in model.modules() if type(each) is LogitsProcessor)
        self._rough = [each for each in processors if is_rough and each.head_dtype == torch.float32]

    def read(self, hidden: Any, reads: list[RowRead]) -> list[RowResult]:
        step = max(_LOGITS_AT_ONCE // self._vocab_size, 1)
        chunks = (reads[start : start + step] for start in range(0, len(reads), step))
        return [result for chunk in chunks for result in self._read(hidden, chunk)]

    def _read(self, hidden: Any, reads: list[RowRead]) -> list[RowResult]:
        def tensor(values: list[int]) -> Any:
            return torch.tensor(values, dtype=torch.int64, device=hidden.device)

        rows = tensor([row for row, read in enumerate(reads) for _ in read.ids])
        ids = tensor([token for read in reads for token in read.ids])
        most = min(max(1, *(read.top_k for read in reads)), self._vocab_size)
        logits = self._logits(hidden[tensor([read.row for read in reads])], rows, ids, most)
        logprobs = logits.log_softmax(dim=-1, dtype=torch.float32)
        values = iter(logprobs[rows, ids].tolist())
        top_values, top_ids = (each.tolist() for each in _likeliest(logprobs, most))
        tops = ([*zip(*row, strict=True)] for row in zip(top_ids, top_values, strict=True))
        return [
            RowResult([next(values) for _ in read.ids], top[0], top[: read.top_k])
            for read, top in zip(reads, tops, strict=True)
        ]

    def _logits(self, hidden: Any, rows: Any, ids: Any, most: int) -> Any:
        """For float32 logits, vLLM would convert all the head's weights in every call. Only those
        that are asked for and those that hold the mass need it, so only they are done again."""

        def apply_head(head: Any, states: Any, bias: Any) -> Any:
            logits = head.quant_method.apply(head, states, bias=bias).float()
            logits[:, self._vocab_size :] = -torch.inf  # Padding, whose zeros may beat every token.
            likely = _likeliest(logits, min(most + _LIKELIEST_REDONE, self._vocab_size))[1]
            likely_rows = torch.arange(len(likely)).repeat_interleave(likely.shape[1])
            places = torch.stack((torch.cat((rows, likely_rows)), torch.cat((ids, likely.ravel()))))
            for at, tokens in places.split(_REDONE_AT_ONCE, dim=1):
                exact = torch.linalg.vecdot(head.weight[tokens].float(), states[at].float())
                logits[at, tokens] = exact if bias is None else exact + bias[tokens]
            return logits

        with standing_in([(each, "_apply_head", apply_head) for each in self._rough]):
            return self._model.compute_logits(hidden)


def _likeliest(scores: Any, count: int) -> tuple[Any, Any]:
    """As `topk`, which on a CPU takes four times as long: it looks only in the best blocks."""
    rows, width = scores.shape
    if not scores.is_cpu or width % _BLOCK or count * _BLOCK * 4 > width:
        values, places = scores.topk(count)
        return values, places
    blocks = scores.reshape(rows, -1, _BLOCK).amax(-1).topk(count).indices
    ids = (blocks[:, :, None] * _BLOCK + torch.arange(_BLOCK)).flatten(1)
    values, places = scores.gather(1, ids).topk(count)
    return values, ids.gather(1, places)
