"""Reads the hidden states of a task's prompt: those that a fit learns from, and applies to."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from scorer.admission.claim import current_claim, reply_part
from scorer.admission.cost import TooCostly
from scorer.admission.estimate import Estimate
from scorer.api import InputStates, ScoreRequest, StatesReply, Usage
from scorer.concurrency import map_together, off_loop
from scorer.engine.interface import HiddenShape, Query, Tap
from scorer.engine.trie import Trie, shared_length
from scorer.errors import InvalidRequest, Overloaded, ScorerError, TooLong, Unavailable
from scorer.model import Model
from scorer.questions.counting import TaskCounter
from scorer.questions.filling import fill_task
from scorer.questions.lettered import Lettered, first_order
from scorer.scoring.scorer import Scorer
from scorer.tasks.hidden import SINGLE, HiddenFit, Singles
from scorer.tasks.task import Task
from scorer.text.prompt import Prompt

# Shares of the model's depth. Early layers know the text's words; late ones, at the place of the
# answer, know what it says. Those between add nothing to the two.
_MEAN_DEPTHS = (1 / 12, 1 / 4)
_LAST_DEPTHS = (5 / 6, 1)
_STAND_IN = "\ue000"  # For private use, so no text begins or ends as it does.


async def states_of_inputs(scorer: Scorer, task: Task, inputs: list[dict[str, Any]]) -> StatesReply:
    shape = _shape(scorer.model)
    mean, last = (
        sorted({max(round(shape.layers * share), 1) for share in depths})
        for depths in (_MEAN_DEPTHS, _LAST_DEPTHS)
    )

    def count(estimate: Estimate) -> None:
        counter = TaskCounter(task)
        for values in inputs:
            estimate.add(reply_bytes=len(mean + last) * shape.width * SINGLE.itemsize * 4 / 3)
            try:
                counter.count_states(estimate, values)
            except TooCostly:
                raise
            except ScorerError:
                continue  # It will fail in the same way in its turn.

    async def read(values: dict[str, Any]) -> InputStates:
        try:
            states, _ = await read_states(scorer, task, values, mean, last)
        except (Overloaded, Unavailable, TooCostly):
            raise
        except ScorerError as error:
            return InputStates(error=error.reply().error)
        return reply_part(InputStates(states.astype(SINGLE).tobytes()))

    await scorer.model.admit(count)
    return StatesReply(mean, last, await map_together(read, inputs))


def check_readable(model: Model, fit: HiddenFit) -> None:
    shape = _shape(model)
    if fit.width != shape.width or max(fit.mean_layers + fit.last_layers) > shape.layers:
        raise InvalidRequest(
            f"The task's fit reads hidden states that this model, with {shape.layers} layers of "
            f"width {shape.width}, does not have. Run `scorer calibrate` on this one.",
            param="task",
            code="fitted_on_another_model",
        )


async def read_states(
    scorer: Scorer,
    task: Task,
    values: Mapping[str, Any],
    mean: list[int],
    last: list[int],
    labels_follow: bool = False,
) -> tuple[Singles, Usage]:
    """`mean` and `last` are layers, as in `HiddenFit`."""
    size = sum(len(value) for value in values.values() if isinstance(value, str))
    async with current_claim().turn():
        query = await off_loop(lambda: _query(scorer, task, values, mean, last), characters=size)
    if labels_follow:  # They reuse the prefill only of a query that ran the whole model.
        query = replace(query, top_k=1)
    reading = await scorer.model.read(query)
    usage = Usage(len(query.context), 0, reading.computed_tokens, reading.cached_tokens)
    return np.concatenate([rows[0] for rows in reading.tapped]), usage


def _query(
    scorer: Scorer, task: Task, values: Mapping[str, Any], mean: list[int], last: list[int]
) -> Query:
    model = scorer.model
    ids = _ids(model, _prompt(scorer, task, values))
    limit = min(model.max_tokens, _shape(model).max_tokens)
    if len(ids) > limit:
        raise TooLong("input", f"makes {len(ids)} tokens; hidden states can be read for {limit}.")
    model.check_token_ids(ids, "input")
    # The input's tokens are those that another input would change, whatever the template does.
    stand_ins = dict.fromkeys(task.text_columns(), _STAND_IN)
    other = _ids(model, _prompt(scorer, task, {**values, **stand_ins}))
    start = min(shared_length(ids, other), len(ids) - 1)
    stop = max(len(ids) - shared_length(ids[::-1], other[::-1]), start + 1)
    taps = [Tap(layer, start, stop, mean=True) for layer in mean]
    taps += [Tap(layer, len(ids) - 1, len(ids)) for layer in last]
    return Query(ids, Trie([]), shared=start, taps=taps)


def _prompt(scorer: Scorer, task: Task, values: Mapping[str, Any]) -> Prompt:
    request, asked, _ = fill_task(scorer.model, task, ScoreRequest(), values)
    if isinstance(asked, Prompt):
        return asked
    messages = first_order(scorer, asked) if isinstance(asked, Lettered) else request.messages or []
    scorer.model.check_messages(messages)
    return scorer.model.template.render(messages, task.chat_template_kwargs)


def _ids(model: Model, prompt: Prompt) -> list[int]:
    model.refuse_if_far_too_long(prompt.text, "input")
    ids = model.tokenizer.encode(prompt.text)
    started = ids if prompt.is_chat else model.tokenizer.with_bos(ids)
    return started or model.tokenizer.empty_context()


def _shape(model: Model) -> HiddenShape:
    if (shape := model.engine.info.hidden) is None:
        raise InvalidRequest(
            "This service cannot read hidden states: only the built-in engine's tree pass can.",
            param="task",
            code="no_hidden_states",
        )
    return shape
