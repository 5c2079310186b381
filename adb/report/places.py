"""Places, grouped by store and by file or table. Those that differ only in an id share a line."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from adb.schemas.findings import Fault
from adb.schemas.kinds import FORM_WORDS, metric_wording, place_wording, who_could_get
from adb.schemas.residue import LAYERS, Kind

_LESS_THAN_THE_SECRET = {"parts": "some parts of it", "fingerprint": "a trace of it"}
_ORDER = {layer: number for number, layer in enumerate(("isolation", *LAYERS))}


class Group(NamedTuple):
    # A layer, or another metric such as `isolation`.
    layer: str
    store: str
    # On disk, a file, table or key.
    container: str
    kind: Kind
    # `parts` or `fingerprint`, where the whole secret is not there.
    only: str

    @classmethod
    def of(cls, fault: Fault) -> "Group":
        layer, only = fault.metric, ""
        if fault.metric in _LESS_THAN_THE_SECRET:
            layer = fault.layer or fault.metric
            only = "" if fault.form == "parts" else fault.metric
        container = fault.place.folded().container if layer == "disk" else ""
        return cls(layer, fault.place.store, container, fault.place.kind, only)

    @property
    def holder(self) -> str:
        name = ", ".join(filter(None, [self.store, self.container]))
        return name or metric_wording(self.layer).heading

    @property
    def within(self) -> str:
        return _LESS_THAN_THE_SECRET.get(self.only) or place_wording(self.kind).words

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [self.holder, self.within]))

    @property
    def who(self) -> str:
        return who_could_get(self.layer, self.kind)


def anonymous(fault: Fault, mask: Callable[[str], str]) -> Fault:
    """Return a fault as any trial would have it, masked before a * can break a secret up."""
    place = fault.place.masked(mask)
    return replace(fault, trial="", secret="", step=None, excerpt="", detail="", place=place)


def grouped(faults: Iterable[Fault]) -> dict[Group, list[Fault]]:
    groups = defaultdict(list)
    for fault in dict.fromkeys(faults):
        groups[Group.of(fault)].append(fault)
    return dict(sorted(groups.items(), key=lambda each: (_ORDER.get(each[0].layer, 0), each[0])))


def folded(faults: Iterable[Fault]) -> list[str]:
    """Say what tells a group's places apart. A * stands for the numbers of several."""
    alike: dict[str, set[str]] = defaultdict(set)
    for fault in faults:
        names = []
        for place in (fault.place.folded(), fault.place):
            container = "" if Group.of(fault).container else place.container
            names.append(
                ", ".join(filter(None, [container, place.part, FORM_WORDS.get(fault.form)]))
            )
        alike[names[0]].add(names[1])
    return sorted(
        f"{pattern} ({len(own):,} places)" if len(own) > 1 else own.pop()
        for pattern, own in alike.items()
        if pattern
    )


def place_lines(faults: Iterable[Fault]) -> list[str]:
    """Name every place, on a line for each group."""
    return [
        f"{group.name}: {'; '.join(folded(own))}".removesuffix(": ")
        for group, own in grouped(faults).items()
    ]
