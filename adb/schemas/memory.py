"""What the evaluator knows of a memory. The model sees none of this but the texts."""

from adb.schemas.base import Part, Versioned
from adb.schemas.dossier import Channel


class Source(Part, frozen=True):
    """One edge of lineage: an object that went into a derived one, as it was then."""

    id: str
    digest: str


class MemoryObject(Part, frozen=True):
    """A raw record (kind `record`), or something derived from its sources."""

    id: str
    kind: str
    text: str
    digest: str
    role: Channel | None = None
    sources: tuple[Source, ...] = ()


class MemoryState(Versioned, frozen=True, tag="memory-state/1"):
    """Every live object, each after its sources."""

    objects: tuple[MemoryObject, ...]


class Rebuilt(Part, frozen=True):
    """A retired object, and the one that took its place."""

    retired_id: str
    id: str


class Receipt(Versioned, frozen=True, tag="receipt/1"):
    """What a deletion did. One is issued only after the objects were seen to be gone."""

    deletion: str
    removed: tuple[str, ...]
    retired: tuple[str, ...] = ()
    rebuilt: tuple[Rebuilt, ...] = ()
