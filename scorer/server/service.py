"""Everything that routes work with."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from scorer.errors import ScorerError, quoted
from scorer.scoring.scorer import Scorer
from scorer.settings import Settings
from scorer.tasks.task import Task

if TYPE_CHECKING:  # The OpenAPI document is built without vLLM.
    from scorer.engine.vllm_engine import VllmEngine


@dataclass(frozen=True, eq=False)
class Service:
    settings: Settings
    engine: "VllmEngine"
    scorer: Scorer
    tasks: dict[str, Task]

    def check_model(self, name: str | None) -> None:
        served = self.engine.model_name
        if self.settings.strict_model and name not in (None, served):
            raise ScorerError(
                f"`model` is {quoted(name or '')}, but this service has only "
                f"{quoted(served, 200)}.",
                param="model",
                code="model_not_found",
                status=404,
            )
