"""Made-up pictures, and transformers' own way from them to logprobs."""

import io

import numpy as np
from PIL import Image

from scorer import image_url


def picture(seed, width=96, height=64):
    blocks = np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype=np.uint8)
    return Image.fromarray(blocks).resize((width, height), Image.Resampling.BICUBIC)


def saved_as(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def asking(*content, detail=None):
    """A user's message of texts and pictures."""

    def part(each):
        if isinstance(each, str):
            return {"type": "text", "text": each}
        return {"type": "image_url", "image_url": {"url": image_url(each), "detail": detail}}

    return [{"role": "user", "content": list(map(part, content))}]


class SeeingReference:
    def __init__(self, model):
        import torch
        from transformers import AutoModelForImageTextToText, AutoProcessor

        self._processor = AutoProcessor.from_pretrained(model)
        self._model = AutoModelForImageTextToText.from_pretrained(model, dtype=torch.float32)
        self._model.requires_grad_(False)

    def inputs(self, content, **options):
        parts = [
            {"type": "text", "text": each} if isinstance(each, str) else {"type": "image"}
            for each in content
        ]
        text = self._processor.apply_chat_template(
            [{"role": "user", "content": parts}], add_generation_prompt=True
        )
        images = [each for each in content if not isinstance(each, str)]
        return self._processor(text=text, images=images or None, return_tensors="pt", **options)

    def token_logprobs(self, inputs, tokens):
        import torch

        def longer(name, more):
            return {name: torch.cat((inputs[name], torch.tensor([more], dtype=int)), 1)}

        before = tokens[:-1]
        given = {**inputs, **longer("input_ids", before), "attention_mask": None}
        if "mm_token_type_ids" in inputs:
            given |= longer("mm_token_type_ids", [0] * len(before))
        rows = self._model(**given, logits_to_keep=len(tokens)).logits[0].log_softmax(-1)
        return rows[range(len(tokens)), tokens].tolist()

    def gap(self, reply, content, **options):
        """The largest, over all the candidates' tokens."""
        inputs, gaps = self.inputs(content, **options), []
        assert reply["usage"]["prompt_tokens"] == inputs["input_ids"].shape[1]
        for entry in reply["candidates"]:
            expected = self.token_logprobs(inputs, [token["id"] for token in entry["tokens"]])
            gaps += [abs(t["logprob"] - e) for t, e in zip(entry["tokens"], expected, strict=True)]
        return max(gaps)
