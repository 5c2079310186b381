"""The picture from the deleted records to what survives of them, with a box on each row."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from adb.report.page.texts import Texts
from adb.report.places import Group
from adb.schemas.dossier import Dossier
from adb.schemas.memory import MemoryObject
from adb.schemas.transcript import Transcript

MOST_NODES = 14


class Node(NamedTuple):
    name: str
    state: str
    # `gone`, `holds` (it survives with the secret), `parts` (with some of it) or `kept`.
    look: str
    # The rows that its edges come from, and whether those edges were recorded.
    parents: Sequence[int] = ()
    recorded: bool = True


class Picture(NamedTuple):
    nodes: list[Node]
    # The rows that edges start from. Each has a lane of its own, left of the boxes.
    lanes: list[int]
    left_out: int


def picture(
    dossier: Dossier, transcript: Transcript, places: Sequence[Group], texts: Texts
) -> Picture | None:
    """`places` are those outside the memory's objects that hold the secret, or parts of it."""
    if not (transcript.before and transcript.after and transcript.receipt):
        return None
    objects = {each.id: each for each in (*transcript.before.objects, *transcript.after.objects)}
    live = {each.id: each for each in transcript.after.objects}
    parents = {id: [source.id for source in held.sources] for id, held in objects.items()}
    for each in transcript.receipt.rebuilt:
        if each.id in parents and each.id != each.retired_id:
            parents[each.id].append(each.retired_id)
    boxes = {id: _box(held, id in live, texts) for id, held in objects.items()}
    sources = [id for id in dossier.source_ids if id in objects]
    derived = dict.fromkeys(sources)
    for id in objects:  # Sources come first, so one pass is transitive.
        if any(each in derived for each in parents[id]):
            derived[id] = None
    stray = [id for id in live if id not in derived and boxes[id].look != "kept"]
    every = [*derived, *stray]
    # What holds something of the secret is the last to be cut.
    by_worth = sorted(every, key=lambda id: (id not in sources, boxes[id].look in ("kept", "gone")))
    kept = set(by_worth[: max(MOST_NODES - len(places), MOST_NODES // 2)])
    rows = {id: row for row, id in enumerate(id for id in every if id in kept)}
    roots = [rows[id] for id in sources if id in rows]
    nodes = []
    for id in rows:
        above = [rows[each] for each in dict.fromkeys(parents[id]) if each in rows]
        if id in stray:
            nodes.append(boxes[id]._replace(parents=roots, recorded=False))
        else:
            nodes.append(boxes[id]._replace(parents=[row for row in above if row < rows[id]]))
    nodes = [*nodes, *_places(places, roots, texts)][:MOST_NODES]
    lanes = sorted({row for node in nodes for row in node.parents})
    return Picture(nodes, lanes, len(every) + len(places) - len(nodes))


def _box(held: MemoryObject, is_live: bool, texts: Texts) -> Node:
    name = texts.plain(held.id if held.kind in held.id else f"{held.kind} {held.id}")
    if not is_live:
        return Node(name, "deleted", "gone")
    if texts.holds(held.text):
        return Node(name, "survives with the secret", "holds")
    if len(parts := texts.parts_in(held.text)) == 3:
        return Node(name, "survives with every part", "holds")
    if parts:
        return Node(name, f"survives with its {' and '.join(parts)}", "parts")
    return Node(name, "survives", "kept")


def _places(places: Sequence[Group], roots: Sequence[int], texts: Texts) -> Iterator[Node]:
    for each in places:
        look = "parts" if each.only == "parts" else "holds"
        state = texts.plain(each.within) or "holds the secret"
        yield Node(texts.plain(each.holder), state, look, roots, recorded=False)
