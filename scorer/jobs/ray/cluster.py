"""Joins a Ray cluster, or starts a private one, and shares its hardware among the workers."""

import importlib.util
import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from scorer.errors import ScorerError
from scorer.jobs.backend import Backend

_FORWARDED = ("SCORER_", "HF_", "VLLM_")
# These say where a service listens and who may call it, which each worker decides for itself.
_NOT_FORWARDED = (
    "SCORER_API_KEY",
    "SCORER_URL",
    "SCORER_HOST",
    "SCORER_PORT",
    "VLLM_HOST_IP",
    "VLLM_PORT",
)


@contextmanager
def ray_backend(address: str, model: str, workers: int, in_flight: int) -> Iterator[Backend]:
    if importlib.util.find_spec("ray") is None:
        raise ScorerError("--ray needs Ray. Install scorer with its `ray` extra.")
    environment = worker_environment(os.environ)
    with ExitStack() as stack:
        private = {}
        if address == "local":
            private = private_ray_environment(
                Path(stack.enter_context(tempfile.TemporaryDirectory()))
            )
            environment["HOME"] = str(Path.home())  # Where the engines find their models.
        stack.enter_context(_variables({"RAY_USAGE_STATS_ENABLED": "0", **private}))
        import ray  # Reads some of its variables now.

        stack.callback(ray.shutdown)
        options = {"include_dashboard": False} if private else {}
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise ScorerError(f"Cannot join Ray at {address}: {error}") from None
        from scorer.jobs.ray.workers import RayWorkers

        share = worker_share([node["Resources"] for node in ray.nodes() if node["Alive"]], workers)
        yield RayWorkers(model, environment, share, workers, in_flight)


def worker_environment(ours: Mapping[str, str]) -> dict[str, str]:
    """It may hold a token, so it goes as an actor's argument: Ray shows a `runtime_env`."""
    return {
        name: value
        for name, value in ours.items()
        if name.startswith(_FORWARDED) and not name.startswith(_NOT_FORWARDED)
    }


def private_ray_environment(home: Path) -> dict[str, str]:
    """Variables under which a new Ray stays on loopback and contacts nothing else."""
    # Without this file, Ray asks the cloud's metadata address who its provider is, even with
    # usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: loopback only, on Linux too.
    }


def worker_share(nodes: list[Mapping[str, float]], workers: int) -> dict[str, float]:
    """One GPU each if the cluster has any; otherwise the most cores at which all of them fit."""
    kind = "GPU" if any(node.get("GPU") for node in nodes) else "CPU"
    sizes = [int(node.get(kind, 0)) for node in nodes]
    if sum(sizes) < workers:
        raise ScorerError(f"--workers {workers} needs as many {kind}s; Ray has {sum(sizes)}.")
    if kind == "GPU":
        return {"num_gpus": 1, "num_cpus": 1}
    fitting = (n for n in range(1, max(sizes) + 1) if sum(size // n for size in sizes) >= workers)
    return {"num_cpus": max(fitting)}


@contextmanager
def _variables(changes: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
