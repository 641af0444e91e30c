"""What `scorer check` finds out about the built-in engine."""

from msgspec import Struct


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


class Diagnostics(Struct):
    versions: dict[str, str]
    model: str
    precision: str
    path: str
    probe_failed: bool  # The self-test at start-up. This is its key in `scorer check --json`.
    rejected_kernels: dict[str, str]  # Each with the reason. Plain torch does their work.
    trials: list[BothPaths]

    @property
    def passed(self) -> bool:
        return not self.probe_failed and all(trial.agree for trial in self.trials)
