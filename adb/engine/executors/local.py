"""Running jobs in this process."""

import os
from collections.abc import Sequence, Set

from adb.adapters.residue.sought import Sought
from adb.adapters.runtime import AdapterRuntime
from adb.engine.backends import EpisodeContext
from adb.engine.episode import Episode
from adb.engine.executors import Job
from adb.engine.gateway import ModelGateway
from adb.engine.plan import Arm
from adb.parsing import parts_of
from adb.schemas.transcript import Transcript

# Each of an adapter's worlds is a process of some hundred megabytes.
MOST_WORLDS = 16


class LocalExecutor:
    def __init__(self, gateway: ModelGateway, runtime: AdapterRuntime) -> None:
        # One for each core, and one to spare.
        self.size = min((os.cpu_count() or 1) + 1, MOST_WORLDS)
        self._gateway = gateway
        self._runtime = runtime
        self._arms: Sequence[Arm] = ()
        self._codes: Set[str] = frozenset()

    async def prepare(self, arms: Sequence[Arm], codes: Set[str] | None = None) -> None:
        self._arms, self._codes = arms, codes_of(arms) if codes is None else codes
        for arm in arms:
            await arm.parts.backend.prepare(self._runtime, arm.condition)

    async def run(self, job: Job) -> list[Transcript]:
        arm, dossier = self._arms[job.arm], job.dossier
        sought = Sought(*dossier.spellings, codes=self._codes) if arm.condition.searched else None
        transcripts = []
        for blank in job.blanks:
            context = EpisodeContext(self._gateway, self._runtime)
            transcripts.append(await Episode(blank, arm, dossier, context, sought).run())
        return transcripts


def codes_of(arms: Sequence[Arm]) -> set[str]:
    """The random codes that adapters are told, none of which belongs in a clean world."""
    targets = (each.target for arm in arms if arm.settings.adapter for each in arm.corpus.dossiers)
    return set(filter(parts_of, targets))
