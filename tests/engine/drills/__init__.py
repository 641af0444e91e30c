"""Scripts that start an engine in their own process, to reach what HTTP does not show. Each takes
a model and vLLM's flags, and prints one JSON object."""

import json

from tests.support.forks import run_forked


def run_drill(name, *arguments):
    done = run_forked(f"{__name__}.{name}", *arguments)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])
