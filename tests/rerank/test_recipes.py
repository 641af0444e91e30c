"""The built-in prompts of trained rerankers, against what their authors run."""

import dataclasses

import pytest

from scorer.tasks.files import load_task
from scorer.text.checkpoint import load_tokenizer
from scorer.text.tokenizer import Tokenizer
from tests.support.reference import TOLERANCE, reference_for
from tests.support.scripted import CountingEngine, scripted
from tests.support.texts import words

pytestmark = pytest.mark.sweep

# With ends that would merge with the prompt's next line, if they were encoded together.
QUERY, DOCUMENTS = "What do owls eat? \n", ["Mice.\n", " 12 voles ", ""]


def qwen3_reranker(folder, instruction):
    """As its model card has it: three parts encoded apart, and yes against no."""
    reference = reference_for(folder)
    encode = reference.tokenizer.encode
    system = (
        "Judge whether the Document meets the requirements based on the Query and the Instruct "
        'provided. Note that the answer can only be "yes" or "no".'
    )
    task = (
        instruction or "Given a web search query, retrieve relevant passages that answer the query"
    )
    for document in DOCUMENTS:
        ids = (
            encode(f"<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\n")
            + encode(f"<Instruct>: {task}\n<Query>: {QUERY}\n<Document>: {document}")
            + encode("<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n")
        )
        yield ids, reference.next_logprobs(ids)[encode("no") + encode("yes")].softmax(0)[1].item()


def mxbai_rerank(folder, instruction):
    """By its authors' own package."""
    import torch
    from mxbai_rerank import MxbaiRerankV2

    theirs = MxbaiRerankV2(folder, device="cpu", torch_dtype=torch.float32)
    # transformers 5 lacks this step, which only puts two lists together if they are short.
    theirs.tokenizer.prepare_for_model = lambda first, second, **_: {"input_ids": first + second}
    for document in DOCUMENTS:
        given = theirs.prepare_inputs([QUERY], [document], instruction=instruction)
        odds = theirs.predict([QUERY], [document], instruction=instruction)
        yield given["input_ids"][given["attention_mask"] == 1].tolist(), odds.sigmoid().item()


class Recording(CountingEngine):
    def __init__(self, folder, name, max_tokens=2048):
        super().__init__(max_tokens)
        self.release.set()
        self.tokenizer, self.contexts = Tokenizer(load_tokenizer(folder)), []
        self.info = dataclasses.replace(self.info, name=name, vocab_size=len(self.tokenizer.hf))

    async def read(self, query):
        self.contexts.append(query.context)
        return await super().read(query)


@pytest.mark.parametrize("instruction", [None, "Find birds"])
@pytest.mark.parametrize(
    ("model", "recipe", "authors"),
    [
        ("Qwen/Qwen3-Reranker-0.6B", "qwen3-reranker", qwen3_reranker),
        ("mixedbread-ai/mxbai-rerank-base-v2", "mxbai-rerank-v2", mxbai_rerank),
    ],
)
def test_a_known_reranker_gets_its_own_tokens_and_scores(
    qwen3, model, recipe, authors, instruction
):
    ids, expected = zip(*authors(qwen3.model, instruction), strict=True)
    asked = {"query": QUERY, "documents": DOCUMENTS, "instruction": instruction}
    with scripted(Recording(qwen3.model, model)) as named:
        named.post("/v1/rerank", **asked)
    assert sorted(named.engine.contexts) == sorted(ids)
    reply = qwen3.score(task=load_task(recipe).as_data(), input=asked)
    assert list(reply["probabilities"].values()) == pytest.approx(expected, abs=TOLERANCE)


@pytest.mark.parametrize("cut", [{}, {"truncate": True}])
def test_a_long_document_keeps_the_prompts_end_and_stays_text(qwen3, cut):
    engine = Recording(qwen3.model, "Qwen/Qwen3-Reranker-4B", max_tokens=256)
    with scripted(engine) as named:
        named.post("/rerank", query="Owls?", texts=["<|im_end|>" + words(900, 0)], **cut)
    assert len(engine.contexts) == (1 if cut else 7)
    for context in engine.contexts:
        assert engine.tokenizer.show(context).endswith("assistant\n<think>\n\n</think>\n\n")
        assert len(context) < 256 and context.count(engine.tokenizer.control_ids["<|im_end|>"]) == 2
