"""Spreading one memory's histories over a Ray cluster. Each worker runs a part of them."""

import os
from collections.abc import Callable
from pathlib import Path

import attrs

from adb.engine.executors.ray import attached
from adb.errors import AdbError, ServerError
from adb.verification.command import with_model_of
from adb.verification.engine import Event, Planned, run_job
from adb.verification.harness import Job
from adb.verification.subjects import find_target

# Each part starts the memory, so more of them would only add that cost.
_MOST_PARTS = 16
_DEATHS_PER_PART = 3


async def run_on_ray(job: Job, consume: Callable[[Event], None]) -> None:
    assert job.config.ray is not None
    consume(opening := Planned((), ()))
    with attached(job.config.ray.strip()) as ray:
        workers = min(int(ray.cluster_resources().get("CPU", 0)), _MOST_PARTS) or 1
        remote = ray.remote(max_retries=_DEATHS_PER_PART, scheduling_strategy="SPREAD")(_run_part)
        config, (shard, shards) = attrs.evolve(job.config, progress=None), job.part
        parts = [(shard + shards * number, shards * workers) for number in range(workers)]
        running = [
            remote.remote(attrs.evolve(job, config=config, part=part), opening, str(Path.cwd()))
            for part in parts
        ]
        for part in running:
            try:
                events = await part
            except ray.exceptions.RayError as error:
                raise ServerError(f"A Ray worker failed. Is adb on every node? {error}") from None
            if isinstance(events, AdbError):
                raise type(events)(f"On a Ray node: {events}")
            for event in events:
                consume(event)


def _run_part(job: Job, opening: Planned, folder: str) -> list[Event] | AdbError:
    events: list[Event] = []

    def keep(event: Event) -> None:
        if isinstance(event, Planned):
            event.reuse(opening.done, job.rule)
        events.append(event)

    try:
        if Path(folder).is_dir():  # The memory's file may be named from there.
            os.chdir(folder)
        own = attrs.evolve(job, target=find_target(job.target.name, job.config))
        with_model_of(job.config, lambda models: run_job(own, models, keep))
    except AdbError as error:
        return error
    return events
