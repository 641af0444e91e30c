"""Scripts that start an engine in their own process, to reach what HTTP does not show. Each takes
a model and vLLM's flags, and prints one JSON object."""

import json
import subprocess
import sys


def run_drill(name, *arguments):
    command = [sys.executable, "-m", f"{__name__}.{name}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])
