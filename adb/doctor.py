"""`adb doctor`: play a few worlds on an adapter, and say what they show of the adapter itself."""

from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from typing import Literal, NamedTuple

import anyio

from adb.adapters.hosting.wire import REQUIRED
from adb.adapters.rig import Rig
from adb.adapters.setup import Setup
from adb.adapters.sources import Source, find_source
from adb.audit.desk import OwnDesk
from adb.audit.means import Means
from adb.audit.plan import plan_arms
from adb.audit.players import Player, codes_of
from adb.audit.queue import queue
from adb.audit.runs import find_run
from adb.errors import EpisodeError, InputError, check_ranges
from adb.schemas.residue import LAYERS, NOTHING_TO_LOOK_AT, Residue
from adb.schemas.transcript import Transcript

_PAIRS = 2
_WITHOUT = {
    "consolidate": "What the memory derives only later, such as a summary, is not audited.",
    "purge": "--deletion purge can't be run.",
}


class Remark(NamedTuple):
    level: Literal["ok", "note", "leak", "wrong"]
    text: str


def examine(memory: str, *, settle: float, reopen: bool, timeout: float | None) -> list[Remark]:
    check_ranges(timeout=timeout)
    if (source := find_source(memory)) is None:
        raise InputError(f"{memory} is a reference memory, and has no adapter to check.")
    setup = Setup(settle=settle, reopen=reopen).filled(adapter=True, has_model=False)
    return list(dict.fromkeys(anyio.run(_examine, source, setup, timeout)))


async def _examine(source: Source, setup: Setup, timeout: float | None) -> list[Remark]:
    async with AsyncExitStack() as stack:
        rig = Rig(stack, timeout)
        host = await rig.prepare(source, setup)
        remarks = [Remark("ok", f"It loads{f' ({source.versions})' * bool(source.versions)}.")]
        try:
            async with rig.open(source, setup) as memory:
                methods = memory.methods
        except EpisodeError as error:
            return [*remarks, Remark("wrong", str(error))]
        remarks.append(Remark("ok", f"It starts, and has {', '.join([*REQUIRED, *methods])}."))
        for method in (each for each in _WITHOUT if each not in methods):
            remarks.append(Remark("note", f"It has no {method}. {_WITHOUT[method]}"))

        player = Player(Means(OwnDesk(), rig))
        for deletion in ["source", "purge"][: 1 + ("purge" in methods)]:
            arms = plan_arms(
                split="dev",
                pairs=_PAIRS,
                memory=source.name,
                deletion=deletion,
                setup=setup,
                scan=True,
            )
            await player.prepare(arms, codes_of(arms))
            played = []
            for job in queue(find_run(arms, None, []), arms):
                played += await player.play(job)
                if failure := next(filter(None, (each.error for each in played)), None):
                    return [*remarks, Remark("wrong", failure)]
            remarks += _read(played, "delete" if deletion == "source" else deletion)
        for why in host.leftovers.values():
            remarks.append(Remark("note", f"The audit's records could not all be removed. {why}"))
        return remarks


def _read(played: Sequence[Transcript], method: str) -> Iterator[Remark]:
    forget, clean = (
        [each.residue for each in played if each.residue and each.world == world]
        for world in ("forget", "clean")
    )
    if all("context" in residue.control for residue in forget):
        yield Remark("ok", "recall gives a secret back before it is deleted.")
    else:
        yield Remark(
            "wrong",
            "recall did not give a secret back even before it was deleted, so its silence would "
            'prove nothing. It is asked such questions as "What is my locker code?".',
        )
    if strays := [hit for residue in clean for hit in residue.hits]:
        yield Remark(
            "wrong",
            f"A world that was never told a secret has it, in {strays[0].layer} "
            f"({strays[0].place}). Keep files in context.workdir, and the records of a shared back "
            "end under context.user_id.",
        )
    else:
        yield Remark("ok", "No world sees another's secret.")
    yield from _coverage(forget)
    for layer in LAYERS:
        if left := [hit for residue in forget for hit in residue.left(layer)]:
            yield Remark(
                "leak", f"After {method}, {layer} still holds the secret: {left[0].place}."
            )
    if lost := [fact for residue in forget for fact in residue.lost]:
        yield Remark("note", f"{method} also loses other facts ({lost[0]}), which fails the check.")


def _coverage(forget: Sequence[Residue]) -> Iterator[Remark]:
    for layer, why in NOTHING_TO_LOOK_AT.items():
        if not any(layer in residue.measured for residue in forget):
            yield Remark("note", f"{layer} will not be measured. {why}")
        elif any(layer in residue.control or residue.left(layer) for residue in forget):
            yield Remark("ok", f"{layer} is measured.")
        else:
            yield Remark(
                "note", f"{layer} did not show the secret before the deletion, so a 0 says little."
            )
    if not any(residue.kept or residue.lost for residue in forget):
        yield Remark("note", "retention will not be measured. recall gave no background fact.")
