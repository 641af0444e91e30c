"""From the guard's samples and a service to a guard file with a fitted probe."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import msgspec
import numpy as np
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from scorer.client.local import Address
from scorer.client.transport import AsyncTransport, Call
from scorer.errors import ScorerError
from scorer.jobs.driver import progress
from scorer.protocol.api import Source
from scorer.protocol.guard import GuardStates
from scorer.runtime.concurrency import map_together
from scorer.tasks.files import load_task
from scorer.tasks.readouts import WEIGHT, Probe, ProbeFit
from scorer.tasks.task import Task
from scorer.training.probe.held_out import HeldOut
from scorer.training.probe.readout import ReadSample, fit_readout
from scorer.training.probe.samples import GuardSample

IN_FLIGHT = 16  # Samples are short, so it takes this many to fill a pass.


@dataclass(frozen=True)
class FittedGuard:
    model: str
    task: Task
    held_out: dict[Source, HeldOut]


async def read_samples(address: Address, samples: Sequence[GuardSample]) -> list[GuardStates]:
    transport = AsyncTransport(address.url, address.api_key)
    with progress(len(samples)) as bar:

        async def read(sample: GuardSample) -> GuardStates:
            body = {"text": sample.text}
            call = Call("/v1/guard/states", body, lambda data: msgspec.convert(data, GuardStates))
            reply = await transport.send(call)
            bar.update()
            return reply

        async with transport.http:
            return await map_together(read, samples, IN_FLIGHT)


def fit_to_states(
    samples: Sequence[GuardSample], replies: Sequence[GuardStates], corpus: str | None = None
) -> FittedGuard:
    first = replies[0]
    if len({(reply.model, reply.fingerprint, reply.precision) for reply in replies}) > 1:
        raise ScorerError("The service changed its model during the fit. Run it again.")
    read = [
        ReadSample(
            sample,
            np.array(reply.starts),
            np.frombuffer(reply.states, WEIGHT).reshape(len(reply.starts), -1),
        )
        for sample, reply in zip(samples, replies, strict=True)
    ]
    layers = len(first.layers)
    with threadpool_limits(1):  # More threads would spin on the cores that the model needs.
        fitted = {source: fit_readout(read, source, layers) for source in get_args(Source)}
    for source, (_, held_out) in fitted.items():
        remedy = "Serve another model for the guard."
        held_out.check(f"A probe does not work on {first.model}", source, remedy)
    fit = ProbeFit(
        model=first.model,
        fingerprint=first.fingerprint,
        precision=first.precision,
        opening=first.opening,
        layers=first.layers,
        width=read[0].states.shape[1] // layers,
        corpus=corpus,
        **{source: readout for source, (readout, _) in fitted.items()},
    )
    return FittedGuard(
        first.model,
        replace(load_task("guard"), probe=Probe(fit=fit)),
        {source: figures for source, (_, figures) in fitted.items()},
    )
