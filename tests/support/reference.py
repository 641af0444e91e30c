"""The independent reference: one plain float32 transformers forward pass per candidate."""

import functools
import itertools
from pathlib import Path

TOLERANCE = 1e-3


class FileTokenizer:
    """Encodes with `tokenizers` on the checkpoint's tokenizer.json, which transformers does not
    follow. Only the chat template and the special tokens' names come from transformers."""

    def __init__(self, model):
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer
        from transformers import AutoTokenizer

        self._described = AutoTokenizer.from_pretrained(model)
        path = Path(model, "tokenizer.json")
        self.backend_tokenizer = Tokenizer.from_file(
            str(path) if path.exists() else hf_hub_download(model, path.name)
        )

    def encode(self, text, add_special_tokens=True, split_special_tokens=False):
        self.backend_tokenizer.encode_special_tokens = split_special_tokens
        return self.backend_tokenizer.encode(text, add_special_tokens=add_special_tokens).ids

    def __getattr__(self, name):
        return getattr(self._described, name)

    def __len__(self):
        return self.backend_tokenizer.get_vocab_size()


class Reference:
    def __init__(self, model, **options):
        import torch
        from transformers import AutoModelForCausalLM

        self.tokenizer = FileTokenizer(model)
        self.model = AutoModelForCausalLM.from_pretrained(
            model, dtype=torch.float32, **options
        ).eval()
        self.model.requires_grad_(False)
        self._last_rows = functools.lru_cache(maxsize=16)(self._last_rows)

    def _last_rows(self, ids, count):
        import torch

        logits = self.model(torch.tensor([ids]), logits_to_keep=count, use_cache=False).logits
        return logits[0].log_softmax(-1)

    def next_logprobs(self, ids):
        """The log-softmax over the vocabulary after `ids`."""
        return self._last_rows(tuple(ids), 1)[0]

    def token_logprobs(self, context, tokens):
        rows = self._last_rows((*context, *tokens[:-1]), len(tokens))
        return [row[token].item() for row, token in zip(rows, tokens, strict=True)]

    def chat_text(self, messages, **options):
        return self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, **options
        )

    def check(self, reply, text, endings, tolerance=TOLERANCE, chat=False):
        """`endings` are the candidates with their separator."""
        import pytest  # Here, because benchmarks use this module without it.

        context, candidates = naive_join(self.tokenizer, text, endings, add_special_tokens=not chat)
        assert reply["usage"]["prompt_tokens"] == len(context)
        for entry, tokens in zip(reply["candidates"], candidates, strict=True):
            expected = self.token_logprobs(context, tokens)
            assert [token["id"] for token in entry["tokens"]] == tokens
            assert [t["logprob"] for t in entry["tokens"]] == pytest.approx(expected, abs=tolerance)
            assert entry["logprob"] == pytest.approx(sum(expected), abs=tolerance)


def naive_join(tokenizer, text, endings, **options):
    """The context and each candidate's tokens, by encoding every joined text whole."""
    prompt, *joined = (tokenizer.encode(text + ending, **options) for ending in ["", *endings])
    columns = zip(prompt, *joined, strict=False)
    context = [same[0] for same in itertools.takewhile(lambda ids: len(set(ids)) == 1, columns)]
    return context, [ids[len(context) :] for ids in joined]


@functools.cache
def reference_for(model):
    return Reference(str(model))
