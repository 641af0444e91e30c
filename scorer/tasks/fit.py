"""The tables that `scorer calibrate` writes, as plain data: `[fit]` and `[abstain]`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from scorer.errors import InvalidRequest, quoted
from scorer.protocol.api import ServedModel, TokenId
from scorer.tasks.readouts import HiddenFit, carries_over


class Fit(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Each label's score becomes its log probability / `temperature` + its `bias` + its row of
    `weights` times the logprobs of `token_ids` + what `hidden` gives it."""

    model: str
    temperature: Annotated[float, Meta(gt=0)] = 1.0
    bias: list[float] = []
    token_ids: Annotated[list[TokenId], Meta(max_length=1024)] = []
    weights: list[list[float]] = []
    # Where `token_ids` are read. The two differ only if a token spans the join.
    read_after: Literal["context", "prompt"] = "context"
    # The join for a prompt that does not settle it. A fit must not meet another than it learned.
    fallback_separator: Literal["", " "] = ""
    precision: str | None = None
    fingerprint: str | None = None  # Of the weights.
    hidden: HiddenFit | None = None

    def check_suits(self, model: ServedModel) -> None:
        fitted = ServedModel(self.model, self.precision, self.fingerprint)
        if fitted.name != model.name:
            had, has = quoted(fitted.name, 200), quoted(model.name, 200)
            problem = f"on {had}, and this service has {has}. Serve that model"
        elif fitted.has_other_weights(model):
            problem = (
                f"on other weights of {quoted(model.name, 200)}: their fingerprint was "
                f"{quoted(self.fingerprint or '')}, and is now {quoted(model.fingerprint or '')}. "
                "Serve the earlier checkpoint or --revision"
            )
        elif not carries_over(self.precision, model.precision):
            problem = (
                f"in {quoted(self.precision or '')}, and this service runs in "
                f"{quoted(model.precision or '')}, which could change its answers. Serve the "
                "model as it was"
            )
        else:
            return
        raise InvalidRequest(
            f"The task was fitted {problem}, or run `scorer calibrate` on this one.",
            param="task",
            code="fitted_on_another_model",
        )


class Abstain(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Declines a choice whose probability is `below` this, or an input whose distance from the
    fitted rows is `beyond` this."""

    below: Annotated[float, Meta(ge=0, le=1)] = 0.0
    beyond: Annotated[float, Meta(ge=0, le=1e100)] | None = None
