"""Images on SmolVLM: exactness, speed beside vLLM, a fitted classifier, and the tower's cost.

python -m tests.bench.images [exact speed classifier bomb tower]
"""

import json
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from PIL import Image
from sklearn.datasets import load_digits

from scorer import image_url
from tests.bench.classifier import scorer
from tests.bench.peers import Http, VllmServer, peak_gib
from tests.images.test_pixels import declaring
from tests.support.images import SeeingReference, asking, picture
from tests.support.reference import TOLERANCE
from tests.support.server import SMOL_VLM, Server
from tests.support.texts import intent_labels, words

FLAGS = "--max-model-len=4096", "--kv-cache-memory-bytes=400000000"


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def exact(server):
    one, other = picture(1, 800, 600), picture(2, 800, 600)
    low = [[one, "What is it?"], [other, "What is it?"], ["Is", one, "like", other, "?"]]
    asked = [(content, "low") for content in low] + [([picture(3, 900, 200), "And this?"], None)]

    def ask(each):
        return server.score(messages=asking(*each[0], detail=each[1]), candidates=["A blue river"])

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(ask, asked * 2))
    reference, gaps = SeeingReference(SMOL_VLM), []
    for (content, detail), reply, again in zip(asked, replies, replies[len(asked) :], strict=False):
        gaps.append(reference.gap(reply, content, do_image_splitting=not detail))
        gaps.append(abs(reply["candidates"][0]["logprob"] - again["candidates"][0]["logprob"]))
    print(f"Largest gap to transformers, in a crowd: {max(gaps):.1e}")
    assert max(gaps) < TOLERANCE


def speed(server):
    questions = "Is it a river?", "Is it a bird?"
    flags = "--trust-request-mm-kwargs", "--skip-mm-profiling"
    with VllmServer(SMOL_VLM, "float32", on_cpu=True, more_flags=flags) as peer:
        peer.wait()

        def ours(image, question, detail, labels=("Yes", "No")):
            messages = asking(image, question, detail=detail)
            return timed(lambda: server.score(messages=messages, candidates=labels))

        def theirs(image, question, detail):
            body = {"messages": asking(image, question, detail="auto"), "max_tokens": 1}
            body |= {"logprobs": True, "top_logprobs": 20}
            body["mm_processor_kwargs"] = {"do_image_splitting": detail != "low"}
            return timed(lambda: Http(peer.url).post("/v1/chat/completions", body))

        for ask in (ours, theirs):
            ask(picture(9), "Ready?", "low")
        for seed, detail in ((10, "low"), (20, "high")):
            image, fresh = picture(seed, 1024, 1024), picture(seed + 1, 1024, 1024)
            for ask in (ours, theirs):
                first, second = (ask(image, question, detail) for question in questions)
                print(
                    f"{detail}, {ask.__name__}: first question {first:.2f} s, second {second:.2f} s"
                )
            first, second = (
                ours(fresh, question, detail, intent_labels()) for question in questions
            )
            print(f"{detail}, 77 labels: first question {first:.2f} s, second {second:.2f} s")


def classifier(server):
    """On handwritten digits (Alpaydin and Kaynak 1998), which come with scikit-learn."""
    digits = load_digits()
    with tempfile.TemporaryDirectory() as top:
        first, fitted, url = Path(top, "a.toml"), Path(top, "b.toml"), f"--url={server.url}"
        for label in range(10):
            own = digits.images[digits.target == label]
            for part, chosen in (("train", own[:100:10]), ("test", own[-50::10])):
                (folder := Path(top, part, str(label))).mkdir(parents=True)
                for number, ink in enumerate(chosen):
                    image = Image.fromarray((255 - ink * 15.9).astype("uint8"))
                    image.resize((64, 64), Image.Resampling.BICUBIC).save(folder / f"{number}.png")
        scorer("init", Path(top, "train"), "-o", first)
        print(scorer("calibrate", Path(top, "train"), "--task", first, "-o", fitted, url))
        before = json.loads(scorer("eval", Path(top, "test"), "--task", first, url, "--json"))
        with Server(SMOL_VLM, *FLAGS, f"--task=digits={fitted}") as serving:
            options = "--task=digits", "--json", f"--url={serving.url}"
            after = json.loads(scorer("eval", Path(top, "test"), *options))
    print(f"Accuracy on {after['rows']} others: {before['accuracy']} before the fit,", end=" ")
    print(f"{after['accuracy']} after")


def bomb(server):
    front = psutil.Process(server.process.pid)
    usual = front.rlimit(resource.RLIMIT_AS)
    front.rlimit(resource.RLIMIT_AS, (front.memory_info().vms + 2**28, usual[1]))
    part = {"type": "image_url", "image_url": {"url": image_url(declaring(40_000, 25_000))}}
    body = {"messages": [{"role": "user", "content": [part]}], "candidates": ["a"]}
    seconds = timed(lambda: print(server.refusal(**body)["message"]))
    front.rlimit(resource.RLIMIT_AS, usual)
    print(f"A billion pixels were refused in {1000 * seconds:.0f} ms, with 256 MiB to spare")


def tower(_):
    with (
        Server(SMOL_VLM, *FLAGS) as seeing,
        Server(SMOL_VLM, *FLAGS, "--language-model-only") as blind,
    ):
        times = {seeing: [], blind: []}
        for seed in range(30):
            for each, own in times.items():
                body = {"prompt": words(40, seed), "candidates": ["yes", "no"]}
                own.append(timed(lambda each=each, body=body: each.score(**body)))
        for name, (each, own) in zip(("With", "Without"), times.items(), strict=True):
            memory, ms = peak_gib(each.process.pid, "VmRSS"), 1000 * statistics.median(own)
            print(f"{name} the tower: a text takes {ms:.0f} ms; {memory:.2f} GiB")
        print(blind.refusal(messages=asking(picture(0)), candidates=["a"])["message"])


def main():
    parts = {part.__name__: part for part in (exact, speed, classifier, bomb, tower)}
    with Server(SMOL_VLM, *FLAGS) as server:
        for name in sys.argv[1:] or parts:
            parts[name](server)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
