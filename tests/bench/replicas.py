"""A job on two replicas behind nginx, while one of them is drained and started again.

python -m tests.bench.replicas    # It needs `nginx` on the PATH.
"""

import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from scorer.tasks.files import load_task
from tests.support.jobs import SENTIMENT, cells_of, command, lines_of, write_reviews
from tests.support.reference import TOLERANCE, Reference, naive_join
from tests.support.server import SMOL, Server
from tests.support.waiting import IN_FLIGHT, eventually

ROWS = 2400  # On a fast host, fewer are done before the replica is back.
CONFIG = Path(__file__).parents[2] / "deploy" / "nginx.conf"
SCORED = 'scorer_requests_total{route="/v1/score/batch",status="200"}'


def replica(port):
    flags = f"--port={port}", f"--task=mood={SENTIMENT}", "--kv-cache-memory-bytes=400000000"
    return Server(SMOL, *flags, env={"OMP_NUM_THREADS": "1"})


def nginx(folder, ports):
    site = CONFIG.read_text()
    for number, port in enumerate(ports):
        site = site.replace(f":{8000 + number};", f":{port};").replace(
            f":{8000 + number} ", f":{port} "
        )
    own = f"access_log off; client_body_temp_path {folder}; proxy_temp_path {folder};"
    (config := folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ {own}\n{site} }}"
    )
    return subprocess.Popen(["nginx", "-e", folder / "errors", "-c", config])


def largest_gap(rows, lines):
    reference, task, gaps = Reference(SMOL), load_task(str(SENTIMENT)), []
    for row, line in zip(rows, lines, strict=True):
        endings = [line["separator"] + entry["candidate"] for entry in line["candidates"]]
        context, tokens = naive_join(reference.tokenizer, task.prompt.format(**row), endings)
        for entry, ids in zip(line["candidates"], tokens, strict=True):
            gaps.append(abs(entry["logprob"] - sum(reference.token_logprobs(context, ids))))
    return max(gaps)


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with ExitStack() as held:
            free = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
            ports = [each.getsockname()[1] for each in free]
        first, second = (stack.enter_context(replica(port)) for port in ports[1:])
        stack.callback(nginx(folder, ports).terminate)
        print("Replicas:", first.url, second.url)
        rows, out = write_reviews(folder / "in.csv", ROWS), folder / "out.jsonl"
        url = f"--url=http://127.0.0.1:{ports[0]}"
        job = subprocess.Popen(command("batch", rows, "--task=mood", "-o", out, url))
        stack.callback(job.terminate)
        eventually(lambda: second.metric(SCORED) > 3 and second.metric(IN_FLIGHT))
        second.process.terminate()
        assert second.process.wait(60) == 0
        again = stack.enter_context(replica(ports[2]))
        assert job.wait(900) == 0
        batches = again.metric(SCORED)
        assert batches, "The job ended before the replica was back."
        lines, given = lines_of(out), cells_of(rows)
    assert [line["input_id"] for line in lines] == [row["id"] for row in given]
    gap = largest_gap(given, lines)
    print(f"{ROWS:,} rows, each once. The restarted replica took {batches:.0f} batches.")
    print(f"Largest gap to transformers: {gap:.1e}")
    assert gap < TOLERANCE


if __name__ == "__main__":
    main()
