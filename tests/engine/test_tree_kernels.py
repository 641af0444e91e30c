"""The plain torch code against plain references, the branches that only a GPU takes included."""

import asyncio

import pytest
import torch

from scorer.engine.forward import attention
from scorer.engine.forward.attention import SpanAttention, Weighting, attend, store_rows
from scorer.engine.forward.recurrence import Inputs, plan_runs, recur
from scorer.engine.interface import Query
from scorer.engine.tree.messages import Lineage, PassResult, RowResult, Stores
from scorer.engine.tree.scheduler import TreeScheduler
from scorer.engine.trie import Trie

pytestmark = pytest.mark.sweep

HEADS, KV_HEADS, SIZE = 4, 2, 16
TRIE = Trie([(1, 2, 3, 4), (1, 5, 6), (7, 8, 9), (7, 1, 1, 1), (2,)])
WEIGHTINGS = {
    "plain": Weighting(0.3),
    "capped": Weighting(0.3, cap=0.5),
    "alibi": Weighting(0.3, slopes=torch.tensor([0.5, 0.25, 0.1, 0.01])),
    "sinks": Weighting(0.3, sinks=torch.tensor([3.0, 5.0, 0.0, -1.0])),
}


def plain_attention(query, keys, values, weighting):
    """One row, from the keys and values of its own history alone."""
    keys, values = (each.repeat_interleave(HEADS // KV_HEADS, 1) for each in (keys, values))
    scores = torch.einsum("hd,thd->ht", query, keys) * weighting.scale
    if weighting.cap:
        scores = weighting.cap * torch.tanh(scores / weighting.cap)
    if weighting.slopes is not None:
        scores += weighting.slopes[:, None] * torch.arange(1 - len(keys), 1)
    if weighting.sinks is not None:
        scores = torch.cat((scores, weighting.sinks[:, None]), dim=1)
    return torch.einsum("ht,thd->hd", scores.softmax(-1)[:, : len(keys)], values).flatten()


@pytest.mark.filterwarnings("ignore::UserWarning")  # No fused kernel takes the GPU's bias here.
@pytest.mark.parametrize("machine", ["Intel", "AMD", "GPU"])
@pytest.mark.parametrize("window", [None, 3, 290])
@pytest.mark.parametrize("weighting", WEIGHTINGS.values(), ids=WEIGHTINGS)
def test_attention(weighting, window, machine, monkeypatch):
    """The passes hold a first chunk, a chunk after a long prefix, and a trie cut in two."""
    monkeypatch.setattr(attention, "suits_onednn", lambda *_: machine == "AMD")
    can_merge = machine != "GPU"
    torch.manual_seed(0)
    context = list(range(10, 545))
    table = torch.randn(600, HEADS + 2 * KV_HEADS, SIZE)  # A query, key and value for each token.
    store = torch.zeros(2000, KV_HEADS, 2 * SIZE)

    def parts(tokens):
        return table[tokens].split([HEADS, KV_HEADS, KV_HEADS], dim=1)

    async def run_pass(batch):
        query, key, value = parts(batch.tokens)
        slots = [slot for span in batch.spans for slot in span.row_slots]
        store_rows(store, torch.tensor(slots), key, value)
        spans = [SpanAttention(s, window, "cpu", torch.float32, can_merge) for s in batch.spans]
        rows = attend(spans, query, store, weighting)
        outputs.extend(rows)
        return PassResult([RowResult([0.0] * len(r.ids), (0, 0.0), []) for r in batch.reads])

    histories = [context[: n + 1] for n in range(len(context))]
    histories += [context + [TRIE.tokens[n] for n in TRIE.lineage(m)] for m in range(1, len(TRIE))]
    for pass_tokens in (260, 269):
        outputs = []
        asyncio.run(TreeScheduler(run_pass, Stores(2000), pass_tokens).read(Query(context, TRIE)))
        for history, output in list(zip(histories, outputs, strict=True))[::-1][:40] + [
            (histories[n], outputs[n]) for n in (0, 1, 259, 260, 300)
        ]:
            query, key, value = parts(history[-(window or 0) :])
            expected = plain_attention(query[-1], key, value, weighting)
            torch.testing.assert_close(output, expected, atol=1e-5, rtol=0)


def test_the_gated_delta_rule_over_a_tree_matches_transformers_path_by_path():
    from transformers.models.qwen3_5.modeling_qwen3_5 import torch_recurrent_gated_delta_rule

    torch.manual_seed(0)
    rows = 300  # Three runs, some of which go on from the middle of an earlier one.
    parents = [-1, *(max(row - int(torch.randint(1, 6, ())), 0) for row in range(1, rows))]
    query, key, value = torch.nn.functional.normalize(torch.randn(3, HEADS, rows, SIZE), dim=-1)
    log_decay, beta = -0.2 * torch.rand(HEADS, rows), torch.rand(HEADS, rows)
    states, outputs = {-1: torch.zeros(HEADS, SIZE, SIZE)}, []
    for run in plan_runs(Lineage(parents, starts=[0]), 4, "cpu"):
        given = (each[:, run.entries] for each in (query * SIZE**-0.5, key, value, log_decay, beta))
        output, state_after = recur(run, Inputs(*given), states[run.after_entry])
        states |= {run.start + row: state_after(row) for row in run.kept}
        outputs.append(output)
    for row in (0, 1, 127, 128, 129, 257, 299):
        path = [row]
        while parents[path[0]] >= 0:
            path.insert(0, parents[path[0]])
        alone = (
            each[:, path].transpose(0, 1)[None] for each in (query, key, value, log_decay, beta)
        )
        expected, _ = torch_recurrent_gated_delta_rule(*alone, None, False)
        torch.testing.assert_close(
            torch.cat(outputs, 1)[:, row], expected[0, -1], atol=1e-5, rtol=0
        )
