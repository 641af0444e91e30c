"""Reranking: its quality on TREC-QA beside a cross-encoder, and its speed beside vLLM's server.

python -m tests.bench.rerank DATA

DATA is a folder with trecqa_test.jsonl, whose rows have `query`, `documents`, `labels` and `bm25`.
"""

import argparse
import math
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from scorer.evaluation.ranking import rank_figures
from tests.bench.classifier import scorer
from tests.bench.peers import Http, VllmServer
from tests.support.jobs import lines_of
from tests.support.likelihood import by_formula, laid_out
from tests.support.reference import TOLERANCE, FileTokenizer
from tests.support.server import SMOL, Server

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def cross_encoder():
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(CROSS_ENCODER)
    model = AutoModelForSequenceClassification.from_pretrained(CROSS_ENCODER).eval()

    @torch.inference_mode()
    def score(row):
        pairs = [(row["query"], document) for document in row["documents"]]
        return model(**tokenizer(pairs, padding=True, return_tensors="pt")).logits[:, 0].numpy()

    return score


def quality(file, url, folder):
    rows, kept = lines_of(file), folder / "scores.jsonl"
    print(scorer("eval", file, "--task=rerank", "--url", url, "-o", kept))
    shares = np.array([p for line in lines_of(kept) for p in line["probabilities"].values()])
    relevant = np.array([grade > 0 for row in rows for grade in row["labels"]])
    for name, among in (("relevant", relevant), ("other", ~relevant)):
        print(f"Scores of 0.5 or more: {(shares[among] >= 0.5).mean():.0%} of {name} documents")
    pairs = zip(rows, rows[20:] + rows[:20], strict=True)
    bodies = ({"query": one["query"], "documents": other["documents"][:3]} for one, other in pairs)
    found = [r["relevance_score"] for b in bodies for r in Http(url).post("/rerank", b)["results"]]
    print(f"and {np.mean(np.array(found) >= 0.5):.1%} of other questions' documents")
    for name, score in (("BM25", lambda row: row["bm25"]), (CROSS_ENCODER, cross_encoder())):
        each = [rank_figures(np.array(score(row)), np.array(row["labels"])) for row in rows]
        print(f"{name}: MAP, MRR, nDCG, nDCG@10 {np.mean(each, axis=0).round(3)}")


def from_vllm(url, prompts):
    """One request for each document gives its query's logprobs, and the answer's mass."""

    def read(parts):
        context, asked, cue, own = parts
        body = {"prompt": context + asked + cue, "max_tokens": 1, "temperature": 0}
        body |= {"return_tokens_as_token_ids": True, "prompt_logprobs": 0}
        body |= {"logprobs": len(own), "logprob_token_ids": own} if own else {}
        (choice,) = Http(url).post("/v1/completions", body)["choices"]
        places = zip(choice["prompt_logprobs"][len(context) :], asked, strict=False)
        after = choice["logprobs"]["top_logprobs"][0] if own else {}
        mass = sum(math.exp(after[f"token_id:{token}"]) for token in own)
        return [at[str(token)]["logprob"] for at, token in places], mass

    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(read, prompts))


def speed(file, url, model):
    rows, tokenizer = lines_of(file), FileTokenizer(model)
    documents = list(dict.fromkeys(text for row in rows for text in row["documents"]))[::7][:100]
    with VllmServer(model, "float32", on_cpu=True) as peer:
        peer.wait()
        from_vllm(peer.url, [laid_out(tokenizer, "Ready?", text) for text in ("", "Yes.")])
        Http(url).post("/rerank", {"query": "Ready?", "documents": ["Yes."], "cache_salt": "new"})
        for name, row in zip(("First query", "Second query"), rows, strict=False):
            prompts = [laid_out(tokenizer, row["query"], text) for text in ["", *documents]]
            body = {"query": row["query"], "texts": documents, "raw_scores": True}
            started = time.perf_counter()
            ranks = Http(url).post("/rerank", body | {"cache_salt": "new"})
            ours, started = time.perf_counter() - started, time.perf_counter()
            (baseline, _), *read = from_vllm(peer.url, prompts)
            theirs = time.perf_counter() - started
            expected = [
                by_formula(tokenizer, row["query"], text, logprobs, baseline, mass)
                for text, (logprobs, mass) in zip(documents, read, strict=True)
            ]
            gap = max(abs(rank["score"] - expected[rank["index"]]) for rank in ranks)
            assert gap < TOLERANCE, gap
            print(f"{name}: {ours:.1f} s, vLLM's server {theirs:.1f} s, largest gap {gap:.1e}")
    for name, row in zip(("First query", "Second query"), rows, strict=False):
        prompts = [laid_out(tokenizer, row["query"], text) for text in documents]
        body = {"query": row["query"], "documents": documents, "cache_salt": "tokens"}
        computed = Http(url).post("/rerank", body)["usage"]["computed_tokens"]
        whole = [(*context, *asked, *cue) for context, asked, cue, _ in prompts]
        floor = len({ids[: end + 1] for ids in whole for end in range(len(ids))})
        own = len(prompts[0][1]) * len(prompts)
        print(f"{name}: {computed:,} tokens; the floor is {floor:,}, the query's own {own:,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--only", choices=("quality", "speed"))
    args = parser.parse_args()
    file = args.data / "trecqa_test.jsonl"
    with Server(args.model, "--dtype=float32", "--kv-cache-memory-bytes=800000000") as server:
        if args.only != "speed":
            quality(file, server.url, server.cache.parent)
        if args.only != "quality":
            speed(file, server.url, args.model)


if __name__ == "__main__":
    main()
