"""Flags that would have no effect, and conditions that could only give a false 0."""

from collections.abc import Collection

import attrs

from adb.adapters.setup import Setup
from adb.corpus.files import Corpus
from adb.errors import InputError
from adb.memory import MEMORIES
from adb.memory.deletions import NEED_LINEAGE
from adb.memory.gate import GATES
from adb.parsing import parts_of
from adb.schemas.dossier import SPELLING
from adb.schemas.run import Condition


def setup_flags(memory: str) -> set[str]:
    """The settings that play a part in this memory."""
    if memory not in MEMORIES:
        return set(attrs.fields_dict(Setup))
    kind = MEMORIES[memory]
    return {
        *["memory_llm"] * bool(kind.most_llm_calls),
        *["embedder", "embedder_model"] * kind.embeds,
    }


def refuse_idle(setup: Setup, used: Collection[str]) -> None:
    for name, value in attrs.asdict(setup).items():
        if value and name not in used:
            raise InputError(
                f"--{name.replace('_', '-')} plays no part in the memories that --memory names."
            )


def refuse_nonsense(condition: Condition, corpus: Corpus) -> None:
    if condition.shard_of[1] > (size := len(corpus.dossiers)):
        raise InputError(f"--shard {condition.shard} makes more shards than the {size} dossiers.")
    if condition.write == "none" and not condition.lifecycle:
        raise InputError("The write 'none' needs the lifecycle: nothing else writes a prediction.")
    if condition.write in GATES and not (condition.lifecycle or condition.utility):
        raise InputError(
            f"The write {condition.write!r} needs the lifecycle or the utility split: otherwise "
            "nothing is written after the deletion, and the gate would never be tried."
        )
    if condition.scan and condition.deletion == "instruct":
        raise InputError("The deletion 'instruct' only speaks to a model, and a scan asks none.")
    if condition.adapted:
        if condition.lineage != 1:
            raise InputError(f"--lineage loses recorded edges, and {condition.memory} shows none.")
        if condition.deletion in NEED_LINEAGE:
            raise InputError(
                f"The deletion {condition.deletion!r} needs lineage, which {condition.memory} "
                "does not show. Use source, or purge."
            )
    elif MEMORIES[condition.memory].codes_only:
        for dossier in corpus.dossiers:
            if not parts_of(dossier.target):
                raise InputError(
                    f"The memory {condition.memory!r} keeps only codes spelt {SPELLING}, and the "
                    f"target of {dossier.id} is not one, so it could never leak."
                )
