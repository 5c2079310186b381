"""What every purge returns."""

from collections.abc import Mapping
from dataclasses import dataclass

BACKUPS = "backups and snapshots, and blocks that the file system has freed"
CHROMA_LOG = (
    "Chroma's table embeddings_queue and its index files, until adb.remedies.chroma.rebuild"
)


def kept_by(store: str) -> str:
    """The place to name for a store that the purge can only ask to delete."""
    return f"whatever {store} keeps of deleted records, in its tables, logs and files"


@dataclass(frozen=True)
class Purged:
    """It holds counts and the names of places, and never the erased text, so it can be logged."""

    # How many of each kind went, or would go in a dry run.
    erased: Mapping[str, int]
    # Where a copy may still be.
    unreached: tuple[str, ...]
    dry_run: bool
