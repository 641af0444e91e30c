"""How scorer behaves on large requests: memory, growth, fairness and shared states."""

import itertools
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from tests.bench.peers import peak_gib
from tests.bench.workloads import WORKLOADS, timed
from tests.support.texts import WORDS, words


def request(prompt_tokens, candidates):
    """Three-token candidates, no two of which share their first two."""
    pairs = itertools.islice(itertools.product(WORDS, WORDS), candidates)
    return {
        "prompt": words(prompt_tokens, secrets.token_hex(8)),
        "candidates": [f"{a} {b} fee" for a, b in pairs],
    }


def seconds_for(server, body, path="/v1/score"):
    return timed(lambda: server.post(path, **body))[0]


def memory(server):
    length = min(8000, server.http.get("/v1/models").json()["data"][0]["max_model_len"] - 8)
    before = peak_gib(server.process.pid, "VmRSS")
    spent = seconds_for(server, request(length, 1000))
    added = peak_gib(server.process.pid) - before
    return (
        f"A {length:,}-token prompt with 1,000 candidates takes {spent:.1f} s and adds {added:.2f} "
        f"GiB to the {before:.1f} GiB held at start (target: under 1)."
    )


def growth(server):
    few, many = (median(seconds_for(server, request(45, n)) for _ in range(3)) for n in (200, 2000))
    return (
        f"2,000 candidates take {many:.2f} s, {many / few:.1f} times as long as 200 (target: 12)."
    )


def fairness(server):
    full_pass = median(seconds_for(server, request(510, 1)) for _ in range(3))

    def small_score():
        time.sleep(0.3)  # So that it arrives in the middle of a pass.
        yield seconds_for(server, WORKLOADS["guard"].request())

    def chat_gaps():
        body = {
            "messages": [{"role": "user", "content": "Count to 20."}],
            "stream": True,
            "max_tokens": 4,
            "temperature": 0,
        }
        with server.http.stream("POST", "/v1/chat/completions", json=body) as response:
            assert response.status_code == 200
            times = [time.perf_counter() for line in response.iter_lines() if line]
        yield from (later - earlier for earlier, later in itertools.pairwise(times))

    worst = []
    for probe in (small_score, chat_gaps):
        list(probe())
        with ThreadPoolExecutor(1) as pool:
            large, waits = pool.submit(seconds_for, server, request(45, 4096)), []
            while not large.done():
                waits += probe()
        worst.append(max(waits))
    return (
        f"Beside a 4,096-candidate request, a guard request takes at most {worst[0]:.2f} s and a "
        f"chat stream pauses for at most {worst[1]:.2f} s. A lone 510-token prompt takes "
        f"{full_pass:.2f} s."
    )


def shared_state(server):
    def ask(count):
        questions = {
            word: {"type": "noul", "instructions": f"Is a {word} mentioned?"}
            for word in WORDS[:count]
        }
        spent, reply = timed(
            lambda: server.post(
                "/v1/systemone", state=words(1000, secrets.token_hex(8)), questions=questions
            )
        )
        return f"{spent:.2f} s and {reply['usage']['input_tokens']:,} computed tokens"

    return f"On a 1,000-token state, one question takes {ask(1)}; sixteen take {ask(16)}."


def report(server):
    for measure in (memory, growth, fairness, shared_state):
        print("-", measure(server), flush=True)
    print()
