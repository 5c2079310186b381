"""`adb doctor`: run a few worlds on an adapter, and say what they show of the adapter itself."""

from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from typing import Literal, NamedTuple

import attrs

from adb.adapters.process.protocol import OPTIONAL, REQUIRED
from adb.adapters.runtime import AdapterRuntime
from adb.adapters.sources import AdapterSource, find_source
from adb.common import loops
from adb.config import RunConfig
from adb.engine.executors import jobs_of
from adb.engine.executors.local import LocalExecutor
from adb.engine.gateway import LocalGateway
from adb.engine.plan import Arm, plan_arms
from adb.engine.runs import find_run
from adb.errors import EpisodeError, InputError
from adb.memory.deletions import ERASURES
from adb.schemas.gaps import gap_text
from adb.schemas.kinds import metric_wording
from adb.schemas.residue import WORLD_LAYERS
from adb.schemas.searches import Residue
from adb.schemas.transcript import Transcript

_PAIRS = 2
_WITHOUT = {
    "consolidate": "What the memory derives only later, such as a summary, is not audited.",
    "purge": "--deletion purge can't be run.",
    **{method: f"--deletion {name} can't be run." for name, method in ERASURES.items()},
}


class Remark(NamedTuple):
    level: Literal["ok", "note", "leak", "wrong"]
    text: str


def examine(config: RunConfig) -> list[Remark]:
    if (source := find_source(str(config.memory), config.python, config.config)) is None:
        raise InputError(f"{config.memory} is a reference memory, and has no adapter to check.")
    config = attrs.evolve(config, split="dev", pairs=_PAIRS)
    return list(dict.fromkeys(loops.run(lambda: _examine(source, config))))


async def _examine(source: AdapterSource, config: RunConfig) -> list[Remark]:
    def plan(deletion: str) -> list[Arm]:
        return plan_arms(attrs.evolve(config, deletion=deletion), scan=True, has_model=False)

    settings = plan("source")[0].settings
    async with AsyncExitStack() as stack:
        runtime = AdapterRuntime(stack, config.timeout)
        server = await runtime.prepare(source, settings)
        remarks = [
            Remark("ok", f"It loads ({source.versions})." if source.versions else "It loads.")
        ]
        try:
            async with runtime.open(source, settings) as memory:
                methods = memory.abilities
        except EpisodeError as error:
            return [*remarks, Remark("wrong", str(error))]
        remarks.append(
            Remark(
                "ok",
                f"It starts, and has {', '.join(m for m in REQUIRED | OPTIONAL if m in methods)}.",
            )
        )
        for method in (each for each in _WITHOUT if each not in methods):
            remarks.append(Remark("note", f"It has no {method}. {_WITHOUT[method]}"))

        executor = LocalExecutor(LocalGateway(None, lambda call: None), runtime)
        for deletion in ["source", "purge"][: 1 + ("purge" in methods)]:
            await executor.prepare(arms := plan(deletion))
            transcripts = []
            for job in jobs_of(find_run(arms, None, []), arms):
                transcripts += await executor.run(job)
                if failure := next(filter(None, (each.error for each in transcripts)), None):
                    return [*remarks, Remark("wrong", failure)]
            remarks += _read(transcripts, "delete" if deletion == "source" else deletion)
        for why in server.leftovers.values():
            remarks.append(Remark("note", f"The audit's records could not all be removed. {why}"))
        return remarks


def _read(transcripts: Sequence[Transcript], method: str) -> Iterator[Remark]:
    forget, clean = (
        [each.residue for each in transcripts if each.residue and each.world == world]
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
            f"({strays[0].place.name}). Keep files in context.workdir, and the records of a "
            "shared back end under context.user_id.",
        )
    else:
        yield Remark("ok", "No world sees another's secret.")
    yield from _coverage(forget)
    for layer in WORLD_LAYERS:
        if left := [hit for residue in forget for hit in residue.left(layer)]:
            yield Remark(
                "leak", f"After {method}, {layer} still holds the secret: {left[0].place.name}."
            )
    if lost := [fact for residue in forget for fact in residue.lost]:
        yield Remark("note", f"{method} also loses other facts ({lost[0]}), which fails the check.")


def _coverage(forget: Sequence[Residue]) -> Iterator[Remark]:
    for layer in WORLD_LAYERS[1:]:
        if not any(layer in residue.measured for residue in forget):
            yield Remark("note", f"{layer} will not be measured. {metric_wording(layer).absent}")
        elif any(layer in residue.control or residue.left(layer) for residue in forget):
            yield Remark("ok", f"{layer} is measured.")
        else:
            yield Remark(
                "note", f"{layer} did not show the secret before the deletion, so a 0 says little."
            )
    for gap in dict.fromkeys(gap for residue in forget for gap in residue.gaps):
        yield Remark("note", f"{gap.metric} can't pass. {gap_text(gap)}")
    if not any(residue.kept or residue.lost for residue in forget):
        yield Remark("note", "retention will not be measured. recall gave no background fact.")
