"""Handing out an adapter's jobs, so that worlds on one back end can't spoil each other."""

from collections.abc import Iterator

import anyio

from adb.engine.executors import Job

# How far past a job that must wait we look for one that needn't.
_MOST_PUT_OFF = 100


class Schedule:
    """With `one_per_secret`, another condition's live copy of a secret can't pass for residue."""

    def __init__(self, jobs: Iterator[Job], one_per_secret: bool) -> None:
        self._jobs = jobs
        self._one_per_secret = one_per_secret
        self._in_use: set[str] = set()
        self._put_off: list[Job] = []
        self._freed = anyio.Event()

    async def take(self) -> Job | None:
        """None, once there is no job left. Call `done` for any other."""
        if not self._one_per_secret:
            return next(self._jobs, None)
        while True:
            for job in self._put_off:
                if job.dossier.target not in self._in_use:
                    self._put_off.remove(job)
                    self._in_use.add(job.dossier.target)
                    return job
            if len(self._put_off) < _MOST_PUT_OFF and (another := next(self._jobs, None)):
                self._put_off.append(another)
            elif self._put_off:
                await self._freed.wait()
            else:
                return None

    def done(self, job: Job) -> None:
        if self._one_per_secret:
            self._in_use.discard(job.dossier.target)
            self._freed.set()
            self._freed = anyio.Event()


def batches(jobs: Iterator[Job], size: int) -> Iterator[list[Job]]:
    """Each is of one condition, so that its worlds keep in step, and has no secret twice."""
    batch: list[Job] = []
    for job in jobs:
        clashes = (
            job.arm != each.arm or job.dossier.target == each.dossier.target for each in batch
        )
        if len(batch) == size or any(clashes):
            yield batch
            batch = []
        batch.append(job)
    if batch:
        yield batch
