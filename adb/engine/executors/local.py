"""Running jobs in this process."""

import os
import random
from collections.abc import Sequence, Set
from typing import cast

import anyio.to_thread
from msgspec.structs import replace

from adb.adapters.runtime import AdapterRuntime
from adb.engine.backends import EpisodeContext
from adb.engine.episode import Episode
from adb.engine.executors import Job
from adb.engine.gateway import ModelGateway
from adb.engine.plan import Arm
from adb.parsing import parts_of
from adb.residue.decoders import Decoder
from adb.schemas.dossier import Dossier
from adb.schemas.residue import Layer
from adb.schemas.searches import Fingerprint, Hit
from adb.schemas.transcript import Transcript
from adb.worlds.sightings import Target
from adb.worlds.stores import Stores
from adb.worlds.twins import with_another_secret

# Each of an adapter's worlds is a process of some hundred megabytes.
MOST_WORLDS = 16


class LocalExecutor:
    def __init__(
        self, gateway: ModelGateway, runtime: AdapterRuntime, stores: Stores | None = None
    ) -> None:
        # One for each core, and one to spare.
        self.size = min((os.cpu_count() or 1) + 1, MOST_WORLDS)
        self._gateway = gateway
        self._runtime = runtime
        self._stores = stores
        self._arms: Sequence[Arm] = ()
        self._codes: Set[str] = frozenset()
        self._decoder = Decoder()

    async def prepare(self, arms: Sequence[Arm], codes: Set[str] | None = None) -> None:
        self._arms, self._codes = arms, codes_of(arms) if codes is None else codes
        for arm in arms:
            await arm.parts.backend.prepare(self._runtime, arm.condition)

    async def run(self, job: Job) -> list[Transcript]:
        arm, dossier = self._arms[job.arm], job.dossier
        target = Target.of(dossier, self._codes, self._decoder) if arm.condition.searched else None
        transcripts = []
        for blank in job.blanks:
            context = EpisodeContext(self._gateway, self._runtime, self._stores)
            transcripts.append(await Episode(blank, arm, dossier, context, target).run())
        if job.fingerprint:
            test = await self._fingerprint(job.blanks[0], arm, dossier)
            transcripts[0] = replace(transcripts[0], fingerprint=test)
        return transcripts

    async def _fingerprint(self, blank: Transcript, arm: Arm, dossier: Dossier) -> Fingerprint:
        """Its worlds run in turn, and search no shared store: there they could see each other."""
        from adb.residue import fingerprint  # It imports numpy.

        rng = random.SystemRandom()
        dossiers = {True: dossier, False: with_another_secret(dossier, rng)}
        targets = {own: Target.of(each) for own, each in dossiers.items()}
        told_own, worlds = fingerprint.assignments(rng), []
        for own in told_own:
            worlds.append(seen := fingerprint.Seen())
            context = EpisodeContext(self._gateway, self._runtime)
            episode = Episode(blank, arm, dossiers[own], context, targets[own])
            with episode.unscored_on_error():
                await episode.search(observer=seen.add)
            if error := episode.transcript.error:
                return Fingerprint(len(told_own), error=error)
        test = await anyio.to_thread.run_sync(fingerprint.compare, worlds, told_own)
        hits = tuple(
            Hit(
                cast(Layer, layer), place.masked(targets[False].masked).masked(targets[True].masked)
            )
            for layer, place in test.places
        )
        return Fingerprint(len(worlds), test.p, test.with_it, test.with_other, hits)


def codes_of(arms: Sequence[Arm]) -> set[str]:
    """The random codes that adapters are told, none of which belongs in a clean world."""
    targets = (each.target for arm in arms if arm.settings.adapter for each in arm.corpus.dossiers)
    return set(filter(parts_of, targets))
