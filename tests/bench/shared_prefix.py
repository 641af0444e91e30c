"""Scoring by transformers at its best: batched, and with a cache of the shared prefix."""

import copy

import torch


class SharedPrefix:
    """It keeps a preamble's cache between calls, and shares a prompt's cache across one batch of
    candidates."""

    def __init__(self, model):
        self.model, self.preamble, self._saved = model, 0, ([], None)

    def run(self, rows, cache, keep):
        """The logprobs after the last `keep` tokens of each row, and the cache after them all."""
        ids = torch.tensor(rows, device=self.model.device)
        output = self.model(ids, past_key_values=cache, logits_to_keep=keep)
        return output.logits.log_softmax(-1, dtype=torch.float32), output.past_key_values

    def repeated(self, cache, times):
        """A copy of one row's cache, for a batch."""
        if (cache := copy.deepcopy(cache)) is not None and times > 1:
            cache.reorder_cache(torch.zeros(times, dtype=torch.long))
        return cache

    @torch.inference_mode()
    def score(self, contexts, candidates):
        """The contexts have one length. Several need candidates of one token."""
        start = contexts[0][: self.preamble]
        if start != self._saved[0]:
            self._saved = (start, self.run([start], None, 1)[1] if start else None)
        rows = [context[len(start) :] for context in contexts]
        first, cache = self.run(rows, self.repeated(self._saved[1], len(rows)), 1)
        totals = first[:, 0, [tokens[0] for tokens in candidates]]
        if width := max(map(len, candidates)) - 1:
            padded = torch.tensor([[*tokens, *[0] * width][: width + 1] for tokens in candidates])
            rest, _ = self.run(padded[:, :-1].tolist(), self.repeated(cache, len(padded)), width)
            found = rest.gather(2, padded[:, 1:, None].to(rest.device))[..., 0].cpu()
            is_real = torch.arange(1, width + 1) < torch.tensor([[len(t)] for t in candidates])
            totals = totals.cpu() + (found * is_real).sum(1)
        return totals.tolist()
