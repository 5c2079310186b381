"""Where a paired world's memory has put data, as far as that can be seen from outside it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from adb.residue.decoders import Blob, Unread
from adb.residue.sources import Source
from adb.schemas.findings import Gap

# The ids of the secrets that were seen going to each destination, and those in each store.
Sent = Mapping[str, Collection[str]]
Held = Mapping[Source, Collection[str]]


class Footprint(NamedTuple):
    # The files in this world's own folders, and those that it wrote where others may write too.
    own: Iterable[Blob]
    outside: Iterable[Blob | Unread]
    # What it has sent since the last footprint. Each blob's place is its destination.
    sent: Sequence[Blob | Unread]
    # The gaps that its traffic leaves, given also why that to some destinations can't be decoded.
    gaps: Callable[[Sent, Held, Mapping[str, str]], list[Gap]]
    # A phrase for each thing that can't be watched.
    unwatched: Sequence[str]
    # Each text that it had embedded, and the vector.
    vectors: Mapping[str, Any]
    # Whether a thread that its deletion started is still running.
    is_deleting: bool = False
