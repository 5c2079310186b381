"""Places, grouped by store, file and table. Only those that differ in a number or id are folded."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from adb.analysis.spots import Spot
from adb.report.wording import FORMS, heading, kind_words
from adb.schemas.residue import LAYERS, MORE_PLACES

_ID = r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|(?<![a-z0-9])(?=[a-f]*\d)[0-9a-f]{8,}\b"
# In a file, other numbers are part of a name, such as a column's.
_REPEAT_ON_DISK = re.compile(rf"{_ID}|(?:(?<=\brow )|(?<=\bpage )|(?<=\bframe ))\d+")
_REPEAT = re.compile(rf"{_ID}|\d+")


class Group(NamedTuple):
    layer: str
    store: str
    file: str
    table: str
    kind: str

    @classmethod
    def of(cls, spot: Spot) -> "Group":
        return _split(spot)[0]

    @property
    def holder(self) -> str:
        """The store and file, or else the layer."""
        return ", ".join(filter(None, [self.store, self.file])) or heading(self.layer)

    @property
    def within(self) -> str:
        return ", ".join(
            filter(None, [self.table and f"table {self.table}", kind_words(self.kind)])
        )

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [self.holder, self.within]))


def masked(spot: Spot, mask: Callable[[str], str]) -> Spot:
    """It comes before the grouping, since a secret with a * in it could no longer be told."""
    return spot._replace(place=mask(spot.place), store=mask(spot.store))


def grouped(spots: Iterable[Spot]) -> dict[Group, list[Spot]]:
    groups = defaultdict(list)
    for spot in dict.fromkeys(spots):
        groups[Group.of(spot)].append(spot)
    order = {layer: number for number, layer in enumerate(("isolation", *LAYERS))}
    return dict(sorted(groups.items(), key=lambda each: (order.get(each[0].layer, 0), each[0])))


def folded(spots: Iterable[Spot]) -> list[str]:
    """What tells a group's places apart. A * stands for the numbers of several."""
    alike: dict[str, set[str]] = defaultdict(set)
    for spot in spots:
        rest = ", ".join(filter(None, [_split(spot)[1], FORMS.get(spot.form)]))
        alike[(_REPEAT_ON_DISK if spot.layer == "disk" else _REPEAT).sub("*", rest)].add(rest)
    return sorted(
        f"{pattern} ({len(own):,} places)" if len(own) > 1 else own.pop()
        for pattern, own in alike.items()
        if pattern
    )


def _split(spot: Spot) -> tuple[Group, str]:
    if spot.layer != "disk":
        return Group(spot.layer, "", "", "", spot.kind), spot.place
    if spot.place == MORE_PLACES:
        return Group("disk", spot.store, MORE_PLACES, "", spot.kind), ""
    steps = spot.place.removeprefix(f"{spot.store}, ").split(", ")
    # A server's tables lie in no file that we know of.
    file = "" if spot.store and steps[0].startswith("table ") else steps.pop(0)
    table = next((step for step in steps if step.startswith("table ")), "")
    rest = ", ".join(step for step in steps if step != table)
    # Each world has its own ids, in the names of what are the same files.
    file = re.sub(_ID, "*", file)
    return Group("disk", spot.store, file, table.removeprefix("table "), spot.kind), rest
