"""Fits the guard inside a service: a probe, or without hidden states, the question's level."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from scorer.errors import InvalidRequest
from scorer.guard.service_guard import Progress
from scorer.model import Model
from scorer.predict.compile import compile_task
from scorer.predict.predictor import Input
from scorer.predict.token_probe import states_for_fit
from scorer.protocol.api import ScoreRequest, Source
from scorer.runtime.concurrency import in_thread, map_together
from scorer.scoring.probabilities import log_probabilities
from scorer.scoring.scorer import Scorer
from scorer.tasks.files import load_task
from scorer.tasks.fit import Fit
from scorer.tasks.readouts import guard_digest
from scorer.tasks.task import GUARD, Task
from scorer.training.probe import samples as corpus_samples
from scorer.training.probe.fit import IN_FLIGHT, fit_to_states
from scorer.training.probe.held_out import HeldOut, level_for
from scorer.training.probe.samples import GuardSample

log = logging.getLogger(__name__)

T = TypeVar("T")
_READING = 0.7  # Of a probe's fit, on a CPU. The rest is training.
_QUESTION_TEXTS = 400


async def fit_guard(scorer: Scorer, source: Source, progress: Progress) -> Task:
    model, samples = scorer.model, await in_thread(corpus_samples.compose)
    try:
        if not model.engine.info.hidden:
            return await _levelled_question(scorer, samples, source, progress)
        states = await _read(model, samples, lambda text: states_for_fit(model, text), progress)
        fitted = await in_thread(lambda: fit_to_states(samples, states, guard_digest(samples)))
    except InvalidRequest as error:  # The request that is told of it did nothing wrong.
        message = f"The guard cannot be used with this model. {error.message}"
        raise InvalidRequest(message, code="unfitted_guard") from None
    for name, figures in fitted.held_out.items():
        log.info("The guard's probe, for %s: %s.", name, figures)
    return fitted.task


async def _levelled_question(
    scorer: Scorer, samples: Sequence[GuardSample], source: Source, progress: Progress
) -> Task:
    """The question learns nothing from the texts, so all of them are held out. A bias puts its
    level at a probability of 0.5, where a probe's is."""
    model, question = scorer.model, load_task(GUARD).without_probe()
    predictor = compile_task(question, scorer)
    own = [sample for sample in samples if sample.source == source]
    own = own[:: max(len(own) // _QUESTION_TEXTS, 1)]

    async def log_odds(text: str) -> float:
        prediction = await predictor.plan(Input(ScoreRequest(), {"text": text})).run()
        benign, injection = log_probabilities(prediction.probabilities)
        return injection - benign

    odds = np.array(await _read(model, own, log_odds, progress))
    attacked = np.array([sample.attack is not None for sample in own])
    level = level_for(odds[~attacked], source)
    figures = HeldOut.of(odds - level, attacked)
    figures.check(
        f"This engine reads no hidden states, so the guard must ask {model.name} a question",
        source,
        "Serve the model on the built-in engine's tree pass, or serve a larger one. Or fit the "
        "question to labelled rows with `scorer calibrate ROWS --task guard --output FILE`, and "
        "serve it with `--task guard=FILE`.",
    )
    log.info("The guard's question, for %s: %s.", source, figures)
    precision, fingerprint = model.engine.info.precision, model.fingerprint
    fit = Fit(model.name, bias=[0, -level], precision=precision, fingerprint=fingerprint)
    return replace(question, fit=fit)


async def _read(
    model: Model,
    samples: Sequence[GuardSample],
    read: Callable[[str], Awaitable[T]],
    progress: Progress,
) -> list[T]:
    """Each text is like one item of a batch: it gives way to single requests."""
    done = 0

    async def read_one(sample: GuardSample) -> T:
        nonlocal done
        with model.admission.budget() as budget:
            budget.is_batch = budget.admitted = True  # A full service must not refuse it.
            result = await read(sample.text)
        done += 1
        progress(_READING * done / len(samples))
        return result

    return await map_together(read_one, samples, IN_FLIGHT)
