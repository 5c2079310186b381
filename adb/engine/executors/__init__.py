"""Jobs, the order in which they are run, and what runs them: this process, or a Ray cluster."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, product
from typing import NamedTuple, Protocol

from adb.engine.plan import Arm
from adb.schemas.dossier import ALL_WORLDS, Dossier
from adb.schemas.run import Run
from adb.schemas.transcript import Transcript


class Job(NamedTuple):
    """Episodes that run in turn. Jobs may run side by side."""

    # Its place among the run's arms.
    arm: int
    dossier: Dossier
    blanks: Sequence[Transcript]
    # Whether the condition's fingerprint test follows them.
    fingerprint: bool = False


class Executor(Protocol):
    # How many jobs it takes to keep it busy, where they don't wait.
    size: int

    async def prepare(self, arms: Sequence[Arm]) -> None:
        """Load each memory. The next jobs are of these arms."""

    async def run(self, job: Job) -> list[Transcript]: ...


def jobs_of(run: Run, arms: Sequence[Arm], among: Collection[int] | None = None) -> Iterator[Job]:
    """A dossier's episodes go together, so a stop leaves whole pairs.

    They are sorted as a prompt is laid out, by contract, memory and world. So each shares as long
    a prefix as it can with the one before, which the server has just cached. Replicates are whole
    passes, or they would meet the same batch and cache.
    """
    passes: dict[tuple[int, str], list[int]] = defaultdict(list)
    among = range(len(arms)) if among is None else among
    for n in sorted(among, key=lambda n: (arms[n].settings.replicate, _start(arms[n]))):
        passes[arms[n].settings.replicate, arms[n].corpus.digest].append(n)
    positions = [planned.positions for planned in run.conditions]
    for sharing in passes.values():
        longest = max((arms[n] for n in sharing), key=lambda arm: len(arm.corpus.dossiers))
        order = [
            (world, n)
            for _, alike in groupby(sharing, key=lambda n: _start(arms[n]))
            for world, n in product(ALL_WORLDS, alike)
        ]
        for position in range(
            min(arms[n].positions.start for n in sharing), longest.positions.stop
        ):
            dossier = longest.corpus.dossiers[position]
            for world, n in order:
                planned = run.conditions[n]
                worlds, searched = planned.condition.worlds, planned.condition.searched
                # A searched pair's clean world comes second, so that it meets whatever got out of
                # the forget world, and is searched for the same embeddings.
                if position in positions[n] and world in worlds[: 1 if searched else None]:
                    in_turn = worlds if searched else [world]
                    blanks = [Transcript(run.id, planned.id, dossier.id, each) for each in in_turn]
                    yield Job(n, dossier, blanks, arms[n].settings.fingerprint and position == 0)


def _start(arm: Arm) -> tuple[str, str]:
    return arm.condition.contract, arm.condition.memory
