"""What `scorer check` finds out about the built-in engine."""

from msgspec import Struct

from scorer.engine.vllm.launch import launch
from scorer.settings import Settings


class PathCost(Struct):
    tokens: int
    milliseconds: float


class BothPaths(Struct):
    request: str
    floor: int
    portable: PathCost
    tree: PathCost | None = None
    largest_gap: float | None = None
    agree: bool = True


class Checkup(Struct):
    versions: dict[str, str]
    model: str
    precision: str
    path: str
    probe_failed: bool
    rejected_kernels: dict[str, str]  # Each with the reason. Plain torch does their work.
    trials: list[BothPaths]

    @property
    def passed(self) -> bool:
        return not self.probe_failed and all(trial.agree for trial in self.trials)


async def run_checkup(settings: Settings) -> Checkup:
    engine = await launch(settings)
    try:
        from scorer.engine.vllm.self_check import check  # It imports vLLM.

        return await check(engine)
    finally:
        await engine.close()
