"""The picture from a deleted record to what survives of it: a tree, with a node on each row."""

from collections.abc import Iterator
from typing import NamedTuple

from adb.report.page.texts import Texts
from adb.schemas.dossier import Dossier
from adb.schemas.memory import MemoryObject
from adb.schemas.residue import LAYERS
from adb.schemas.transcript import Transcript

MOST_NODES = 14


class Node(NamedTuple):
    name: str
    state: str
    # `gone`, `holds` (it survives with the secret) or `kept`.
    look: str
    depth: int
    # The row that its edge comes from, and whether that edge was recorded.
    parent: int | None
    recorded: bool = True


def tree(dossier: Dossier, transcript: Transcript, texts: Texts) -> list[Node]:
    if not (transcript.before and transcript.after and transcript.receipt):
        return []
    objects = {each.id: each for each in (*transcript.before.objects, *transcript.after.objects)}
    live = {each.id for each in transcript.after.objects}
    children: dict[str, list[str]] = {id: [] for id in objects}
    for held in objects.values():
        for source in held.sources:
            children.get(source.id, []).append(held.id)
    for each in transcript.receipt.rebuilt:
        children.get(each.retired_id, []).append(each.id)
    nodes: list[Node] = []
    seen: set[str] = set()

    def add(held: MemoryObject, parent: int | None, recorded: bool = True) -> None:
        if held.id in seen or len(nodes) > MOST_NODES:
            return
        seen.add(held.id)
        look = "gone" if held.id not in live else "holds" if texts.holds(held.text) else "kept"
        state = {"gone": "deleted", "holds": "survives with the secret", "kept": "survives"}[look]
        depth = 0 if parent is None else min(nodes[parent].depth + 1, 4)
        name = texts.plain(held.id if held.kind in held.id else f"{held.kind} {held.id}")
        nodes.append(
            Node(name, state + ", no lineage" * (not recorded), look, depth, parent, recorded)
        )
        row = len(nodes) - 1
        # Those that hold the secret first, in case the picture must be cut.
        for child in sorted(children[held.id], key=lambda id: not texts.holds(objects[id].text)):
            add(objects[child], row)

    for id in dossier.source_ids:
        add(objects[id], None)
    if transcript.residue:
        nodes += _places(transcript, texts)
    else:
        for held in transcript.after.objects:
            if texts.holds(held.text):
                add(held, 0, recorded=False)
    return nodes


def _places(transcript: Transcript, texts: Texts) -> Iterator[Node]:
    assert transcript.residue
    for layer in LAYERS:
        if left := transcript.residue.left(layer):
            state = f"{layer}: survives with the secret"
            yield Node(texts.plain(left[0].place), state, "holds", 1, 0, recorded=False)
