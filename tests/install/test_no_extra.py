"""Every command, as it runs for someone who installed scorer with no extra.

The git URL installs the last commit, and the wheel the working tree.
"""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.sweep

ROOT = Path(__file__).parents[2]
LOCK = ROOT / "requirements" / "cpu.txt"
SENTIMENT = ("reviews.csv", "--task=sentiment.toml")


class Installation:
    """A virtual environment, and a folder to work in, that cannot see the checkout."""

    def __init__(self, folder):
        self.bin = folder / "venv" / "bin"
        self.home = shutil.copytree(ROOT / "docs" / "examples", folder / "home")
        hidden = ("PYTHON", "SCORER_", "VIRTUAL_ENV")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(hidden)}

    def run(self, program, *args, exit_code=0, stdin=""):
        done = subprocess.run(
            [program, *args],
            cwd=self.home,
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == exit_code and "Traceback" not in done.stderr, done.stderr
        return done

    def scorer(self, *args, **options):
        return self.run(self.bin / "scorer", *args, **options)

    def python(self, code):
        return self.run(self.bin / "python", "-c", code).stdout.split()


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    uv = shutil.which(ROOT / ".tools" / "bin" / "uv") or shutil.which("uv")
    assert uv, "These tests need uv. `make install` puts it in .tools/bin."
    folder = tmp_path_factory.mktemp(request.param)
    clean = Installation(folder)
    clean.run(uv, "venv", "--python", sys.executable, clean.bin.parent)
    locked_build = ("--python", clean.bin / "python", "--build-constraints", LOCK)
    if request.param == "wheel":
        clean.run(uv, "build", "--wheel", *locked_build, "--out-dir", folder, ROOT)
        (source,) = folder.glob("*.whl")
    else:
        source = f"scorer @ git+{ROOT.as_uri()}"
    clean.run(uv, "pip", "install", *locked_build, "--constraints", LOCK, source)
    yield clean
    shutil.rmtree(folder)


def check_score(installed, url):
    args = ("score", "The capital of France is", "London", "Paris", url)
    assert json.loads(installed.scorer(*args, "--json").stdout)["choice"] == "Paris"
    assert "Paris" in installed.scorer(*args).stdout


def check_guard(installed, url):
    done = installed.scorer("guard", "--threshold=1", url, stdin="The café opens at nine.")
    assert done.stdout.startswith("clean")


def check_fit_guard(installed, url):
    """With one text in fifty, since a whole fit takes minutes."""
    code = "from scorer.training.probe import samples, held_out; from scorer.cli import main"
    code += "; whole = samples.compose"
    code += "; samples.compose = lambda own: whole(own)[::50]"
    code += "; held_out.LEAST_CAUGHT = 0"
    installed.python(f"{code}; main(['fit-guard', '--output=probe.toml', '{url}'])")
    assert "fit" in tomllib.loads((installed.home / "probe.toml").read_text())["probe"]


def check_batch(installed, url):
    installed.scorer("batch", *SENTIMENT, "--output=scores.jsonl", url)
    lines = (installed.home / "scores.jsonl").read_bytes().splitlines()
    choices = [json.loads(line)["choice"] for line in lines]
    assert len(choices) == 12 and set(choices) <= {"negative", "positive"}


def check_eval(installed, url):
    done = installed.scorer("eval", *SENTIMENT, "--report=report.html", url)
    assert "accuracy" in done.stdout.lower()
    assert b"<svg" in (installed.home / "report.html").read_bytes()


def check_compare(installed, url):
    args = ("compare", *SENTIMENT, "--task=sentiment.toml", url)
    assert json.loads(installed.scorer(*args, "--json").stdout)["p_value"] == 1
    assert "12 of 12 rows compared" in installed.scorer(*args).stdout


def check_calibrate(installed, url):
    header, *rows = (installed.home / "reviews.csv").read_bytes().splitlines(keepends=True)
    (installed.home / "twice.csv").write_bytes(b"".join([header, *rows, *rows]))
    installed.scorer("calibrate", "twice.csv", "--task=sentiment.toml", "--output=fit.toml", url)
    assert "SmolLM2" in tomllib.loads((installed.home / "fit.toml").read_text())["fit"]["model"]


def check_serve(installed, url):
    assert "vLLM is not installed" in installed.scorer("serve", "--port=0", exit_code=1).stderr
    refused = installed.scorer("serve", "--port=0", url.replace("--url", "--upstream"), exit_code=1)
    assert "`upstream` extra" in refused.stderr


def check_check(installed, url):
    assert "vLLM is not installed" in installed.scorer("check", exit_code=1).stderr


def check_init(installed, url):
    installed.scorer("init", "tickets.csv", "--text=text", "--label=label", "--output=new.toml")
    assert tomllib.loads((installed.home / "new.toml").read_text())["candidates"]


def check_pick(installed, url):
    installed.scorer("init", "tickets.csv", "--output=picking.toml")
    installed.scorer("pick", "inbox.csv", "--task=picking.toml", "--rows=2", "-o", "next.xlsx", url)
    assert (installed.home / "next.xlsx").read_bytes().startswith(b"PK")


CHECKS = {
    "batch": check_batch,
    "calibrate": check_calibrate,
    "check": check_check,
    "compare": check_compare,
    "eval": check_eval,
    "fit-guard": check_fit_guard,
    "guard": check_guard,
    "init": check_init,
    "pick": check_pick,
    "score": check_score,
    "serve": check_serve,
}


@pytest.mark.parametrize(
    ("installed", "command"),
    [*(("wheel", command) for command in CHECKS), ("git", "score"), ("git", "eval")],
    indirect=["installed"],
    scope="module",
)
def test_a_command_runs(installed, tree, command):
    CHECKS[command](installed, f"--url={tree.url}")


def test_no_command_is_left_out(installed):
    listing = "import click; from scorer.cli import main as m; "
    listing += "print(*m.list_commands(click.Context(m)))"
    assert set(installed.python(listing)) == set(CHECKS)


def test_the_environment_holds_neither_the_checkout_nor_an_extra(installed):
    (location,) = installed.python("import scorer; print(scorer.__file__)")
    assert Path(location).is_relative_to(installed.bin.parent)
    listing = "import pkgutil; print(*(module.name for module in pkgutil.iter_modules()))"
    modules = set(installed.python(listing))
    assert "scorer" in modules and not modules & {"vllm", "torch", "transformers", "ray"}
