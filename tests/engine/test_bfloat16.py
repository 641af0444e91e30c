"""What makes bfloat16 quick and close on a CPU: its attention kernel, its norm and its head."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from scorer.engine.forward.attention import SpanAttention, Weighting, attend, store_rows
from scorer.engine.forward.attention_bfloat16 import has_kernel
from scorer.engine.forward.head import head_tables, read_head
from scorer.engine.forward.upload import Uploader
from scorer.engine.interface import Query
from scorer.engine.tree.messages import PassResult, RowRead, RowResult, Stores
from scorer.engine.tree.scheduler import TreeScheduler
from scorer.engine.trie import Trie
from tests.support.drift import scored_gaps, vllm_gaps
from tests.support.server import SMOL, ForkedServer
from tests.support.texts import words

HEADS, KV_HEADS = 6, 2
KINDS = (torch.bfloat16, torch.float32)

pytestmark = pytest.mark.sweep


@pytest.mark.parametrize(
    ("length", "candidates", "size"),
    [(1, 1, 32), (33, 5, 64), (200, 150, 96), (511, 400, 128), (1100, 9, 256), (4200, 150, 64)],
)
def test_vllms_attention_kernel_agrees_with_float32(length, candidates, size):
    """It picks its block sizes by the lengths, and a tree leaves whole blocks hidden."""
    from vllm.platforms import current_platform

    current_platform.import_kernels()
    if not has_kernel("cpu", torch.bfloat16):
        pytest.skip("This processor has no bfloat16 instructions.")
    torch.manual_seed(0)
    stores = {kind: torch.zeros(9000, KV_HEADS, 2 * size, dtype=kind) for kind in KINDS}
    taken = []

    async def run_pass(batch):
        drawn = torch.randn(len(batch.tokens), HEADS + 2 * KV_HEADS, size).bfloat16()
        outputs, (span,) = [], batch.spans
        for kind, store in stores.items():
            query, key, value = drawn.to(kind).split([HEADS, KV_HEADS, KV_HEADS], dim=1)
            store_rows(store, torch.tensor(span.row_slots), key, value)
            attention = SpanAttention(span, None, "cpu", kind, True)
            taken.append(attention._kernel is not None)
            outputs.append(attend([attention], query, store, Weighting(2 * size**-0.5)).float())
        torch.testing.assert_close(*outputs, atol=0.03, rtol=0)  # Two steps of bfloat16 near 3.
        return PassResult([RowResult([0.0] * len(r.ids), (0, 0.0), []) for r in batch.reads])

    trie = Trie((n // 7, n, n, n) for n in range(candidates))
    asyncio.run(TreeScheduler(run_pass, Stores(9000), 1024).read(Query([1] * length, trie)))
    assert any(taken)


@pytest.mark.parametrize("vocabulary", [128 * 400, 1001])
def test_the_head_is_exact_where_it_is_read(vocabulary):
    from scorer.engine.vllm.worker.model import refined_head

    torch.manual_seed(0)
    weight, hidden = torch.randn(vocabulary, 64).bfloat16(), torch.randn(3, 64).bfloat16()
    # As in GPT-2, every real logit is far below the zeros of the padding.
    weight[:, 0], hidden[:, 0] = -10, 10
    weight = torch.cat((weight, weight.new_zeros(128, 64)))
    rough = SimpleNamespace(apply=lambda head, states, bias: states @ weight.T)
    head = SimpleNamespace(weight=weight, quant_method=rough)

    def logits(states, *read):
        return refined_head(vocabulary, *read)(head, states, None)[:, :vocabulary]

    model = SimpleNamespace(logits=logits, vocab_size=vocabulary, like=hidden)
    reads = [RowRead(2, [5, 900], 0), RowRead(0, [], 20)]
    named, ranked = read_head(model, hidden, reads, Uploader(hidden.device)(head_tables(reads)))

    exact = (hidden.float() @ weight[:vocabulary].float().T).log_softmax(-1)
    assert named.logprobs == pytest.approx(exact[2, [5, 900]].tolist(), abs=1e-3)
    assert (named.best[0], named.top) == (exact[2].argmax(), [])
    values, ids = exact[0].topk(20)
    assert [token for token, _ in ranked.top] == ids.tolist()
    assert [value for _, value in ranked.top] == pytest.approx(values.tolist(), abs=1e-3)


def test_the_tree_pass_drifts_less_than_vllms_own_layers(reference):
    """One text's tokens drift together, so it takes many texts to tell the two apart."""

    def gaps(seed):
        prompt, candidate = words(4, seed).strip(), words(28, f"{seed} on").strip()
        context = reference.tokenizer.encode(prompt)
        (entry,) = server.score(prompt=prompt, candidates=[candidate])["candidates"]
        return scored_gaps(reference, context, entry), vllm_gaps(server, reference, context, entry)

    flags = "--dtype=bfloat16", "--max-model-len=1024"
    with ForkedServer(SMOL, *flags) as server, ThreadPoolExecutor(10) as pool:
        ours, vllms = map(np.concatenate, zip(*pool.map(gaps, range(40)), strict=True))
    assert np.abs(ours).mean() < 0.8 * np.abs(vllms).mean()
