"""Windows has no `fcntl`, and refuses to replace or remove a file that is open."""

import os
import subprocess

from tests.support.jobs import SENTIMENT, command, lines_of, write_reviews
from tests.support.stand_in import StandIn
from tests.support.upstreams import NOT_LINUX


def test_a_job_fails_cleanly_runs_and_retries_its_errors(tmp_path):
    table, output = write_reviews(tmp_path / "in.csv", 3), tmp_path / "out.jsonl"

    def batch(*flags):
        line = command("batch", table, f"--task={SENTIMENT}", f"--output={output}", *flags)
        done = subprocess.run(line, env=os.environ | NOT_LINUX, capture_output=True, text=True)
        assert "Traceback" not in done.stderr and "in use" not in done.stderr, done.stderr
        return done.returncode

    assert batch("--url=nowhere") and not output.exists()
    with StandIn() as service:
        service.fault = lambda items: 400 if "Review 2" in repr(items) else None
        assert batch(f"--url={service.url}")
        assert ["error" in row for row in lines_of(output)] == [False, True, False]
        service.fault = lambda items: None
        assert batch(f"--url={service.url}", "--retry-errors") == 0
    assert ["error" in row for row in lines_of(output)] == [False] * 3
