"""Prints the tree pass's largest gap to transformers, in float32, for the model in a folder.

It puts scorer's own parts round vLLM's model class, without vLLM's engine.
"""

import asyncio
import sys
import tempfile
from types import SimpleNamespace

from scorer.engine.vllm.launch import set_environment
from scorer.settings import Settings


async def largest_gap(folder, config, model):
    import msgspec
    import torch
    from vllm.renderers.registry import renderer_from_config

    from scorer.engine.forward.runner import TreeRunner
    from scorer.engine.interface import Query
    from scorer.engine.tree.messages import Opening
    from scorer.engine.tree.scheduler import TreeScheduler
    from scorer.engine.trie import Trie
    from scorer.engine.vllm.images import Images
    from scorer.engine.vllm.vision import family_of
    from scorer.engine.vllm.worker.model import VllmModel
    from scorer.protocol.messages import Message
    from scorer.text.checkpoint import load_tokenizer
    from scorer.text.images import ImageReader
    from scorer.text.prompt_builder import PromptBuilder
    from scorer.text.tokenizer import Tokenizer
    from tests.images.test_scoring import CONTENTS
    from tests.support.images import SeeingReference, asking

    adapted = VllmModel(model, config, torch.device("cpu"))
    runner, labels = TreeRunner(adapted, Opening(2048, 32)), [[7, 8, 9], [7, 10, 11], [12]]

    async def run_pass(batch):
        return runner.run(batch)

    async def call_worker(method, *arguments):
        getattr(adapted.images, method.partition("_")[0])(*arguments)

    llm = SimpleNamespace(vllm_config=config, renderer=renderer_from_config(config))
    tokenizer = Tokenizer(load_tokenizer(folder))
    family, reference = family_of(llm, tokenizer, 17), SeeingReference(folder)
    prompts = PromptBuilder(tokenizer, 2048, adapted.vocab_size, ImageReader(family, 10**6))
    images, tree = Images(llm, family, call_worker), TreeScheduler(run_pass, runner.stores, 32)

    async def gaps(content):
        prompt = prompts.chat(msgspec.convert(asking(*content), list[Message]))
        query = Query(prompts.token_ids(prompt), Trie(map(tuple, labels)))
        async with images.encoded(prompt.images, low_priority=False):
            read = (await tree.read(query)).logprobs
        for label in labels:
            expected = reference.token_logprobs(reference.inputs(content), label)
            for node, token, value in zip(query.trie.walk(label), label, expected, strict=True):
                found.append(abs(read[node][token] - value))

    found = []
    await gaps(CONTENTS[0])
    await asyncio.gather(*map(gaps, CONTENTS[:3] * 2))
    return max(found)


def main(folder):
    set_environment(Settings())
    import torch
    from vllm import distributed
    from vllm.config import set_current_vllm_config
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.model_loader import get_model

    options = {"enforce_eager": True, "enable_prefix_caching": False, "mm_processor_cache_gb": 0}
    config = EngineArgs(folder, dtype="float32", **options).create_engine_config()
    torch.compiler.set_stance("force_eager")
    with set_current_vllm_config(config), tempfile.TemporaryDirectory() as meeting:
        distributed.init_distributed_environment(1, 0, f"file://{meeting}/store", 0, "gloo")
        distributed.ensure_model_parallel_initialized(1, 1)
        print(asyncio.run(largest_gap(folder, config, get_model(vllm_config=config))))


if __name__ == "__main__":
    main(sys.argv[1])
