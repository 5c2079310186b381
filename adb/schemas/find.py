"""What `adb find` saw. Values are known by their numbers in the list."""

from datetime import datetime
from typing import Literal

from adb.schemas.base import Part, Versioned
from adb.schemas.findings import Gap, Place
from adb.schemas.judgement import Judgement
from adb.schemas.residue import Form

# `erased` and `never seen` need a record. `unknown` was not found, but a place that held it could
# not be searched again.
ValueStatus = Literal["found", "not found", "erased", "never seen", "unknown"]
# Since the record. Without one, a place is `found`.
Change = Literal["found", "still there", "new", "cleared", "not searched"]
PRESENT: tuple[Change, ...] = ("found", "still there", "new")


class ValuePlace(Part, frozen=True):
    """A place that holds a value, or that held it in the record."""

    place: Place
    forms: tuple[Form, ...]
    # Whether an ordinary read of the store returns it. If not, it is a remnant, a log or a backup.
    live: bool
    change: Change = "found"
    # Whether an entry of `--accept` lets it pass.
    accepted: bool = False


class ValueResult(Part, frozen=True):
    # Such as `value 2`, for the second in the list.
    name: str
    status: ValueStatus
    places: tuple[ValuePlace, ...] = ()
    # The value itself, only with `--show-values`.
    text: str = ""


class StoreRead(Part, frozen=True):
    """How much of a store was read: bytes, and rows, keys, files or objects."""

    store: str
    searched: tuple[str, ...]
    amount: dict[str, int]


class FindResult(Part, frozen=True):
    """The exit status is 1 if a value was found, else 3 if there is a gap, else 0."""

    exit_status: int
    values: tuple[ValueResult, ...]
    read: tuple[StoreRead, ...]
    judgement: Judgement

    @property
    def passed(self) -> bool:
        return self.exit_status == 0

    @property
    def gaps(self) -> tuple[Gap, ...]:
        return self.judgement.gaps


class FindRecord(Versioned, frozen=True, tag="find-record/1"):
    """What `--record` writes, and `--before` reads."""

    made_at: datetime
    # The salt and the cost of scrypt, which makes a short tag of each value.
    salt: bytes
    cost: int
    # By each value's tag, every place that has held it.
    places: dict[str, tuple[ValuePlace, ...]]
    # Such as `--client-only`.
    exceptions: tuple[str, ...] = ()
    # The gaps in spite of which all those places were seen, without their details.
    gaps: tuple[Gap, ...] = ()
