"""Reads the hidden states of a task's prompt: those that a fit learns from, and applies to."""

from collections.abc import Sequence

import numpy as np

from scorer.admission.budget import current_budget
from scorer.engine.interface import HiddenShape, HiddenStateRequest, Query
from scorer.engine.trie import Trie, shared_length
from scorer.errors import InvalidRequest, TooLong
from scorer.model import Model
from scorer.predict.predictor import Input, Plan
from scorer.predict.templates import PromptSource
from scorer.protocol.api import Usage
from scorer.runtime.concurrency import run_in_thread
from scorer.tasks.readouts import Float32Array, HiddenFit
from scorer.text.images import images_in

# Shares of the model's depth. Early layers know the text's words; late ones, at the place of the
# answer, know what it says. Those between add nothing to the two.
_MEAN_DEPTHS = (1 / 12, 1 / 4)
_LAST_DEPTHS = (5 / 6, 1)
_OTHER_VALUE = "\ue000"  # For private use, so no text begins or ends as it does.

States = tuple[Float32Array, Usage]


class StateReader:
    def __init__(self, model: Model, source: PromptSource, columns: Sequence[str]) -> None:
        self._model, self._source = model, source
        self._other_values = dict.fromkeys(columns, _OTHER_VALUE)

    @property
    def shape(self) -> HiddenShape:
        if (shape := self._model.engine.info.hidden) is None:
            raise InvalidRequest(
                "This service cannot read hidden states: only the built-in engine's tree pass can.",
                param="task",
                code="no_hidden_states",
            )
        return shape

    def usual_layers(self) -> tuple[list[int], list[int]]:
        """The `mean_layers` and `last_layers` of a new fit."""
        return self.shape.layers_at(_MEAN_DEPTHS), self.shape.layers_at(_LAST_DEPTHS)

    def plan_for(self, given: Input, fit: HiddenFit, labels_follow: bool) -> Plan[States]:
        shape = self.shape
        if fit.width != shape.width or max(fit.mean_layers + fit.last_layers) > shape.layers:
            raise InvalidRequest(
                f"The task's fit reads hidden states that this model, with {shape.layers} layers "
                f"of width {shape.width}, does not have. Run `scorer calibrate` on this one.",
                param="task",
                code="fitted_on_another_model",
            )
        return self.plan(given, fit.mean_layers, fit.last_layers, labels_follow)

    def plan(
        self, given: Input, mean: list[int], last: list[int], labels_follow: bool = False
    ) -> Plan[States]:
        """`mean` and `last` are layers, as in `HiddenFit`."""
        size = self._source.size(given)

        def query() -> Query:
            ids, start, stop = self._tokens(given)
            wanted = [HiddenStateRequest(layer, start, stop, mean=True) for layer in mean]
            wanted += [HiddenStateRequest(layer, len(ids) - 1, len(ids)) for layer in last]
            # The labels reuse the prefill only of a query that ran the whole model.
            return Query(ids, Trie([]), int(labels_follow), shared=start, state_requests=wanted)

        async def run() -> States:
            async with current_budget().turn():
                asked = await run_in_thread(query, characters=size.characters)
            result = await self._model.read(asked)
            usage = Usage(len(asked.context), 0, result.computed_tokens, result.cached_tokens)
            return np.concatenate([rows[0] for rows in result.hidden_states]), usage

        return Plan(size.count, run)

    def _tokens(self, given: Input) -> tuple[list[int], int, int]:
        """The prompt's tokens, and where among them the input's own start and stop."""
        prompts = self._model.prompts
        ids = prompts.token_ids(self._source.prompt(given, prompts), "input")
        if len(ids) > (limit := min(self._model.max_tokens, self.shape.max_tokens)):
            excess = f"makes {len(ids)} tokens; hidden states can be read for {limit}."
            raise TooLong("input", excess)
        # The input's tokens are those that another input would change, whatever the template does.
        another = self._source.prompt(given.with_values(self._other_values), prompts)
        other = prompts.token_ids(another, "input")
        start = min(shared_length(ids, other), len(ids) - 1)
        stop = max(len(ids) - shared_length(ids[::-1], other[::-1]), start + 1)
        for at, image in images_in(ids):
            start, stop = min(start, at), max(stop, at + len(image.shape.tokens))
        return ids, start, stop
