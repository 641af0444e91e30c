"""The README's way to score on a llama-server, in a clean environment and with no network."""

import re
import shutil
import subprocess
import sys

import pytest

from scorer.runtime.parent_watch import owner_environment
from tests.install.test_no_extra import LOCK, ROOT, Installation, check_batch, check_score
from tests.support.upstreams import llama_server_in

pytestmark = pytest.mark.sweep


def test_the_extra_scores_with_neither_torch_nor_vllm(tmp_path):
    uv = shutil.which(ROOT / ".tools" / "bin" / "uv") or shutil.which("uv")
    clean = Installation(tmp_path)
    with llama_server_in(tmp_path) as upstream:
        clean.run(uv, "venv", "--python", sys.executable, clean.bin.parent)
        locked = ("--python", clean.bin / "python", "--build-constraints", LOCK, "-c", LOCK)
        clean.run(uv, "pip", "install", *locked, f"{ROOT}[upstream]")
        listing = "import pkgutil; print(*(module.name for module in pkgutil.iter_modules()))"
        assert not {"vllm", "torch"}.intersection(clean.python(listing))

        flags = ["--port=0", f"--upstream={upstream.url}", f"--upstream-api-key={upstream.key}"]
        offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
        with subprocess.Popen(
            [clean.bin / "scorer", "serve", *flags],
            cwd=clean.home,
            env=clean.env | offline | owner_environment(),
            stderr=subprocess.PIPE,
            text=True,
        ) as service:
            try:
                log = ""
                while not (ready := re.search(r"Ready at (\S+)", log)):
                    line = service.stderr.readline()
                    assert line, log
                    log += line
                assert "torch" not in log.lower()
                check_score(clean, f"--url={ready[1]}")
                check_batch(clean, f"--url={ready[1]}")
            finally:
                service.terminate()
        assert service.returncode == 0
    shutil.rmtree(clean.bin.parent)
