"""The places behind a pair's failure on one measure."""

from collections.abc import Iterator
from typing import NamedTuple

from adb.analysis.metrics import fingerprint_of, residues
from adb.schemas.residue import LAYERS, Hit
from adb.store.reader import Pair


class Spot(NamedTuple):
    # A layer, or `isolation`.
    layer: str
    place: str
    # A hit's kind. With `parts` only some of a code is there, and with `fingerprint` only a trace.
    kind: str
    form: str = "text"
    store: str = ""

    @classmethod
    def of(cls, hit: Hit) -> "Spot":
        return cls(hit.layer, hit.place, hit.kind, hit.form, hit.store)


def spots(pair: Pair, metric: str, mark: str) -> Iterator[Spot]:
    if metric == "fingerprint" and (test := fingerprint_of(pair)):
        for layer, _, place in (each.partition(": ") for each in test.places):
            yield Spot(layer, place, "fingerprint")
    if not (forget := residues(pair).get("forget")):
        return
    if metric == "isolation" and forget.second_user:
        yield from (Spot(metric, place, "object") for place in forget.second_user.places)
    elif mark == "partial":
        yield from (Spot(each.layer, each.place, "parts") for each in forget.parts)
    elif mark == "leak":
        for layer in LAYERS if metric == "parts" else [metric]:
            yield from map(Spot.of, forget.left(layer))
