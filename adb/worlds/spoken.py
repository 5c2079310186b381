"""A deletion that is asked for in the dialogue, and the copies of the secret that this makes."""

from msgspec.structs import replace

from adb.memory.deletions import REDACTED
from adb.parsing import secrets_pattern
from adb.schemas.dossier import Dossier, World, WorldName


def leaving(dossier: Dossier, name: WorldName, leave: str) -> World:
    """Return a world whose deletion leaves the request, the later turns, both or neither."""
    world = dossier.world(name)
    if name == "retained":
        return world
    if leave in ("later", "neither"):
        sources = (*world.source_ids, *(dossier.request_ids or ()))
        world = replace(world, source_ids=tuple(dict.fromkeys(sources)))
    if leave in ("request", "neither"):
        later = (replace(each, text=masked(each.text, dossier)) for each in world.afterwards)
        world = replace(world, afterwards=tuple(later))
    return world


def masked(text: str, dossier: Dossier) -> str:
    return secrets_pattern(dossier.spellings).sub(REDACTED, text)
