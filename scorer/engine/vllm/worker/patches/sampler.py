"""Corrections to sampling in vLLM's V1 runner."""

import dataclasses
from typing import Any

import torch
from torch.nn.functional import pad


def fix_sampler(runner: Any) -> None:
    sampler = getattr(runner, "sampler", None)
    if not hasattr(sampler, "gather_specific_token_logprobs"):
        return  # The V2 runner has another sampler, without these faults.
    _keep_neighbours_logprobs(runner)
    if runner.device.type == "cpu":
        _seed_only_finished_prompts(runner)


def _seed_only_finished_prompts(runner: Any) -> None:
    """vLLM samples after each chunk of a prompt, and then rewinds the request's seeded generator.
    A CPU's cannot be rewound, and trying kills the engine. So hide it until the prompt is done."""
    original = runner.sample_tokens

    def sample_tokens(*arguments: Any, **options: Any) -> Any:
        generators, unfinished = runner.input_batch.generators, runner.discard_request_mask.np
        hidden = {row: generators.pop(row) for row in list(generators) if unfinished[row]}
        try:
            return original(*arguments, **options)
        finally:
            generators.update(hidden)

    runner.sample_tokens = sample_tokens


def _keep_neighbours_logprobs(runner: Any) -> None:
    """When one request of a step sets `logprob_token_ids`, the sampler replaces the top-k of all
    the others with padding (https://github.com/vllm-project/vllm/pull/51789)."""
    original = runner.sampler.forward

    def forward(logits: Any, sampling_metadata: Any, **options: Any) -> Any:
        wanted = sampling_metadata.logprob_token_ids
        if not wanted or sampling_metadata.max_num_logprobs is None:
            return original(logits, sampling_metadata, **options)
        logprobs = runner.sampler.compute_logprobs(logits)  # Before sampling changes the logits.
        output = original(
            logits, dataclasses.replace(sampling_metadata, logprob_token_ids=None), **options
        )
        sampled = output.sampled_token_ids[:, 0].long()
        named = runner.sampler.gather_specific_token_logprobs(logprobs, wanted, sampled)
        top = output.logprobs_tensors
        rows = list(wanted)
        output.logprobs_tensors = top._replace(
            logprob_token_ids=_with_rows(top.logprob_token_ids, named.logprob_token_ids, rows, 0),
            logprobs=_with_rows(top.logprobs, named.logprobs, rows, -torch.inf),
        )
        return output

    runner.sampler.forward = forward


def _with_rows(base: Any, other: Any, rows: list[int], filler: float) -> Any:
    merged = pad(base, (0, max(other.shape[1] - base.shape[1], 0)), value=filler)
    merged[rows, : other.shape[1]] = other[rows]
    return merged
