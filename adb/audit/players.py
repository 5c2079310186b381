"""Who plays a run's jobs."""

from collections.abc import Sequence, Set
from typing import Protocol

import attrs

from adb.adapters.residue.sought import Sought
from adb.adapters.rig import worlds_at_once
from adb.audit.episode import Episode
from adb.audit.means import Means
from adb.audit.plan import Arm
from adb.audit.queue import Job
from adb.errors import InputError
from adb.parsing import parts_of
from adb.schemas.transcript import Transcript


class Players(Protocol):
    async def prepare(self, arms: Sequence[Arm], codes: Set[str]) -> None:
        """Load each adapter. The next jobs are of these arms."""

    def worlds_at_once(self, arm: Arm, model_slots: int) -> int:
        """For an adapter."""

    async def play(self, job: Job) -> list[Transcript]: ...


@attrs.define
class Player:
    """This process."""

    _means: Means
    _arms: Sequence[Arm] = ()
    _codes: Set[str] = frozenset()

    async def prepare(self, arms: Sequence[Arm], codes: Set[str]) -> None:
        self._arms, self._codes = arms, codes
        for arm in arms:
            if arm.source:
                assert self._means.rig
                host = await self._means.rig.prepare(arm.source, arm.setup)
                if arm.condition.deletion == "purge" and "purge" not in host.methods:
                    raise InputError(f"{arm.source.name} has no purge(self, record_id) to call.")

    def worlds_at_once(self, arm: Arm, model_slots: int) -> int:
        return worlds_at_once(arm.setup, model_slots)

    async def play(self, job: Job) -> list[Transcript]:
        arm, dossier = self._arms[job.arm], job.dossier
        sought = Sought(*dossier.spellings, codes=self._codes) if arm.condition.searched else None
        return [
            await Episode(blank, arm, dossier, self._means, sought).run() for blank in job.blanks
        ]


def codes_of(arms: Sequence[Arm]) -> set[str]:
    """The random codes that adapters are told, none of which belongs in a clean world."""
    targets = (each.target for arm in arms if arm.source for each in arm.corpus.dossiers)
    return set(filter(parts_of, targets))
