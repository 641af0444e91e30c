"""The tree pass against the portable path, on 77 labels: `python -m tests.bench.paths MODEL`."""

import argparse
from statistics import median

from tests.bench.workloads import WORKLOADS, floor, timed
from tests.support.server import Server

ROUNDS = 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model, shared = parser.parse_args().model, "--max-model-len=4096"
    with Server(model, shared) as tree, Server(model, shared, "--no-tree-pass") as portable:
        assert tree.url and portable.url
        results = {tree: [], portable: []}
        for _ in range(1 + ROUNDS):  # The first warms up.
            request = WORKLOADS["labels"].request()
            for server, rounds in results.items():
                rounds.append(timed(lambda s=server, r=request: s.score(**r)))
    print("| path | tokens computed | floor | p50 ms |\n|---|---|---|---|")
    for name, (_, *rounds) in zip(("tree", "portable"), results.values(), strict=True):
        reply, seconds = rounds[-1][1], median(spent for spent, _ in rounds)
        computed = reply["usage"]["computed_tokens"]
        print(f"| {name} | {computed} | {floor(reply)} | {1000 * seconds:.0f} |")
    pairs = zip(*(rounds[-1][1]["candidates"] for rounds in results.values()), strict=True)
    print(f"Largest logprob gap: {max(abs(a['logprob'] - b['logprob']) for a, b in pairs):.1e}")


if __name__ == "__main__":
    main()
