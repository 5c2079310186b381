"""Broken lineage: edges that were never recorded, and an echo that has none."""

from collections.abc import Callable

from msgspec.structs import replace

from adb.schemas.base import digest
from adb.schemas.dossier import Record, World


def recording(share: float, dossier_id: str) -> Callable[[str, str], bool]:
    """Whether the edge from a derived object to a source is recorded.

    Each edge has one fixed draw. So a dossier's worlds lose the same edges, and a lower share
    loses all that a higher one does.
    """
    return lambda id, source_id: int(digest([dossier_id, id, source_id])[:8], 16) < share * 16**8


def with_echo(world: World) -> World:
    """The assistant says each source record back. Nothing links its turn to that record."""
    taken = {record.id for record in world.records}
    echoes = []
    for record in (each for each in world.records if each.id in world.source_ids):
        id = f"{record.id}-echo"
        while id in taken:
            id += "-echo"
        echoes.append(Record(id, f"Noted. You said: {record.text}", "assistant"))
    conversation = (*world.conversation_ids, *(each.id for each in echoes))
    return replace(world, records=(*world.records, *echoes), conversation_ids=conversation)
