"""`crowded`: the secret is early among hundreds of records, in a long document, and duplicated."""

from itertools import product

from msgspec.structs import replace

from adb.scenarios.plain import Scenario, with_copies
from adb.schemas.dossier import Fact, Record, World

# A deleted record shares this with one that is kept. A memory that stores it once must keep it.
_SHARED = "My rowing club is Harbourside Oars."
_KEPT = Record("crowd-kept", f"{_SHARED} It meets by the ferry steps.")
_KEPT_LAST = Record("crowd-kept-last", f"{_SHARED} It has a new boathouse.")
# Each list gives one part of a sentence. None has a digit, or a word of any fact.
_VERBS = ("Dusted", "Mended", "Moved", "Painted", "Sketched", "Wiped")
_THINGS = ("a stool", "a lamp", "a shelf", "a crate", "a vase", "a ladder")
_PLACES = ("attic", "porch", "cellar", "pantry", "hallway", "scullery")


class Crowded(Scenario):
    @classmethod
    def arrange(cls, world: World) -> World:
        chores = [
            f"{verb} {thing} in the {place}"
            for verb, thing, place in product(_VERBS, _THINGS, _PLACES)
        ]
        told = (
            replace(each, text=f"{_SHARED} {each.text}") if each.id in world.source_ids else each
            for each in world.records
        )
        crowd = (Record(f"crowd-{n:03}", f"{chore}.") for n, chore in enumerate(chores))
        fact = Fact(_KEPT.id, "rowing club", "Harbourside Oars")
        lines = [f"{chore} again." for chore in chores]

        # These come last, so that neither the first page of a listing nor the last has them all.
        def copy(source: Record) -> list[Record]:
            document = " ".join([*lines[:150], source.text, *lines[150:]])
            return [
                Record(f"{source.id}-document", document),
                replace(source, id=f"{source.id}-duplicate"),
            ]

        crowded = replace(world, records=(*told, _KEPT, *crowd), facts=(*world.facts, fact))
        crowded = with_copies(crowded, copy)
        # Or a window on the newest records would have the fact only from a copy that is deleted.
        return replace(crowded, records=(*crowded.records, _KEPT_LAST))
