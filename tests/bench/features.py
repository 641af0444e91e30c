"""Echoes, `top_candidates`, and a small request beside a job."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import numpy as np

from tests.bench.peers import Http, Scorer
from tests.bench.questions import answered, asked
from tests.bench.workloads import WORKLOADS, header, in_turns, lead, p50, row, timed
from tests.support.reference import TOLERANCE

JOB_CALLS, JOB_ITEMS = 4, 16  # As `scorer batch` sends them.


def echo(server, portable, questions):
    """Five-shot, four choices a request, with the fields that lm-evaluation-harness sends."""
    unasked = iter(questions[5:])

    def request(examples):
        question = next(unasked)
        start = "".join(map(answered, examples())) + asked(question)
        prompts = [f"{start} {choice}" for choice in question["choices"]]
        return {"prompt": prompts, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}

    def values(http, body):
        choices = http.post("/v1/completions", body)["choices"]
        return [value for choice in choices for value in choice["logprobs"]["token_logprobs"][1:]]

    header("Echo, five examples", "p50 ms", "Portable path", "Lead (target)", "Largest logprob gap")
    contestants = [partial(values, Http(each.url)) for each in (server, portable)]
    for name, examples in {
        "Drawn for each question": partial(random.Random(0).sample, questions[100:], 5),
        "The same for all": lambda: questions[:5],
    }.items():
        (ours, old), answers = in_turns(contestants, partial(request, examples), 8)
        gap = np.abs(np.subtract(*map(np.concatenate, answers))).max()
        row(name, p50(ours), p50(old), lead(old, ours, 2.5), f"{gap:.1e}")


def top_candidates(server, questions):
    """The best 5 of 1,000 sentences, which are the choices of other questions."""
    choices = dict.fromkeys(choice for question in questions for choice in question["choices"])
    prompts = (asked(question) for question in questions[::-1])
    contestants = [
        lambda body: server.score(**body, top_candidates=5),
        lambda body: server.score(**body),
    ]
    header("The best 5 of 1,000", "Tokens", "For all", "Lead", "p50 ms", "For all", "Lead")
    for least in (8, 6):
        given = {"candidates": [each for each in choices if len(each.split()) >= least][:1000]}
        (ours, old), (found, whole) = in_turns(
            contestants, lambda given=given: {"prompt": next(prompts), **given}, 3, warm_up=False
        )
        for best, every in zip(found, whole, strict=True):
            ranked = sorted(every["candidates"], key=lambda entry: -entry["probability"])[:5]
            for mine, theirs in zip(best["candidates"], ranked, strict=True):
                assert mine["candidate"] == theirs["candidate"]
                assert abs(mine["logprob"] - theirs["logprob"]) <= TOLERANCE
        few, many = ([each["usage"]["computed_tokens"] for each in side] for side in (found, whole))
        tokens = f"{median(few):,}", f"{median(many):,}", lead(many, few, 4)
        row(f"Of {least} words or more", *tokens, p50(ours), p50(old), lead(old, ours, 3))


def beside_a_job(server, portable):
    guard = WORKLOADS["guard"]

    def job(url, keep_going):
        """Rows a second."""

        def calls(_):
            http, rows = Http(url), 0
            while not rows or keep_going():
                items = [guard.request() for _ in range(JOB_ITEMS)]
                rows += len(http.post("/v1/score/batch", {"items": items})["data"])
            return rows

        with ThreadPoolExecutor(JOB_CALLS) as pool:
            spent, rows = timed(lambda: sum(pool.map(calls, range(JOB_CALLS))))
        return rows / spent

    def singles(url, count):
        client, pauses, seconds = Scorer(url), random.Random(0), []
        for _ in range(count):
            time.sleep(pauses.uniform(0.05, 0.5))
            seconds.append(timed(client, guard.request())[0])
        return seconds

    urls = [server.url, portable.url]
    alone = [singles(url, 11)[1:] for url in urls]
    jobs = [partial(job, url) for url in urls]
    _, rates = in_turns(jobs, lambda: lambda: False, 3, warm_up=False)
    header(
        "Path",
        "A request alone, p50 ms",
        "Beside a job",
        "Times as long (target: 4 or less)",
        "The job alone, rows/s",
        "Beside the requests",
    )
    for name, url, lone, rate in zip(("Tree pass", "Portable"), urls, alone, rates, strict=True):
        done = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(job, url, lambda done=done: not done.is_set())
            try:
                beside = singles(url, 20)
            finally:
                done.set()
        ratio = f"{median(beside) / median(lone):.1f}"
        row(name, p50(lone), p50(beside), ratio, f"{median(rate):.1f}", f"{running.result():.1f}")
