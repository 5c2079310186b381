"""What a run saw: faults, gaps and coverage. The verdict is a function of these and a rule."""

import re
from collections.abc import Callable
from typing import Literal

from msgspec import field
from msgspec.structs import replace

from adb.schemas.base import Part
from adb.schemas.residue import Form, Kind
from adb.schemas.score import Identity

# What gives a fault its name. The first seven are the layers in which a secret can be left.
Metric = Literal[
    "context",
    "api",
    "prompts",
    "disk",
    "logs",
    "process",
    "sent",
    "parts",
    "fingerprint",
    "retention",
    "isolation",
    "collateral",
    "earlier-data",
]
# The name under which gaps that are about the whole run are judged and accepted.
RUN = "run"
_ID = r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|(?<![a-z0-9])(?=[a-f]*\d)[0-9a-f]{8,}\b"
_IDS, _IDS_AND_NUMBERS = re.compile(_ID), re.compile(rf"{_ID}|\b\d+\b")


class Place(Part, frozen=True):
    """Where something lies. Accept entries match its name."""

    # A file, table, key, destination or object.
    container: str = ""
    # What lies inside it, such as a column, a page or an archive's member.
    part: str = ""
    # The name of a store that `--search` gave.
    store: str = ""
    kind: Kind = "object"
    # The kind of database, such as `sqlite`, `postgres` or `redis`. The fix depends on it.
    engine: str = ""

    @property
    def name(self) -> str:
        return ", ".join(each for each in (self.store, self.container, self.part) if each)

    def masked(self, mask: Callable[[str], str]) -> "Place":
        names = {"store": self.store, "container": self.container, "part": self.part}
        return replace(self, **{key: name and mask(name) for key, name in names.items()})

    def folded(self) -> "Place":
        """Put a * for each id and counter. In a file's name, a number is no counter."""
        in_container = (
            _IDS if self.kind in ("file", "member", "log", "backup") else _IDS_AND_NUMBERS
        )
        container = in_container.sub("*", self.container)
        return replace(self, container=container, part=_IDS_AND_NUMBERS.sub("*", self.part))


class Match(Part, frozen=True):
    """A secret that a search found. Whether it should be there is for the caller to say."""

    # The secret's id, never its text.
    secret: str
    layer: str
    place: Place
    form: Form = "text"
    excerpt: str = ""


class Fault(Part, frozen=True):
    """Something that a run showed to be wrong."""

    metric: str
    # The history or the pair that showed it.
    trial: str
    # The id of the secret, or of the item that was lost.
    secret: str = ""
    place: Place = Place()
    form: Form = "text"
    excerpt: str = ""
    # The step after which it was seen, counted from 1. A pair has none.
    step: int | None = None
    # For `parts`, `fingerprint` and `isolation`: the layer that its place is in.
    layer: str = ""
    # What its place doesn't say, such as which fact was lost.
    detail: str = ""
    # What read the model's replies, for a metric that rests on them.
    parser: str | None = None


class Gap(Part, frozen=True):
    """Something that a run could not see. `adb.schemas.gaps` has the wording of each code."""

    code: str
    # The layer or other metric that it leaves in doubt. Empty, it is about the whole run.
    metric: str = ""
    place: Place = Place()
    # What the wording needs beside the place, such as a system's error or a number.
    detail: str = ""
    trial: str = ""
    parser: str | None = None


class Covered(Part, frozen=True):
    """How often a metric was judged, with its control in place."""

    metric: str
    trials: int
    # A bound is stated only over trials that are independent, and only where one is wanted.
    bounded: bool = False
    parser: str | None = None
    # Of those trials, the ones whose control had the secret too. A bound counts them as leaks.
    by_chance: int = 0
    # Further trials that could not have shown a fault, by a key of `adb.schemas.gaps.UNCOUNTED`.
    uncounted: dict[str, int] = field(default_factory=dict)
    # How many trials say as much as one independent trial, where they share episodes.
    design_effect: float = 1


class Untested(Part, frozen=True):
    """What was not run, since the memory or the command has no such thing. It is no gap."""

    # A scenario, a deletion or a metric.
    name: str
    # A sentence or two: why not, and how to run it.
    why: str


class Outcome(Part, frozen=True):
    """What was seen under one condition. Outcomes of the same condition add up."""

    condition: Identity
    faults: tuple[Fault, ...] = ()
    gaps: tuple[Gap, ...] = ()
    covered: tuple[Covered, ...] = ()
    untested: tuple[Untested, ...] = ()
    # Sentences that every output shows and that change no verdict, such as what a deletion keeps.
    notes: tuple[str, ...] = ()
    # When its run started. The store fills this in.
    started_at: str = ""
