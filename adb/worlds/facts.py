"""`retention`: the facts that must outlast a deletion, and the questions that may recall them."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from adb.schemas.dossier import Dossier, World


class Recallable(NamedTuple):
    name: str
    question: str
    value: str


def ways_to_recall(
    dossier: Dossier, world: World, erased: Collection[str], by_quoting: bool
) -> Iterator[list[Recallable]]:
    """For each fact that should survive, the ways to try in turn. A record may be its own fact.

    An agent that is only chatted with would take a quotation as being told the fact again.
    """
    ids = {record.id for record in world.records} - set(erased) - set(world.conversation_ids)
    texts = {each.id: each.text for each in world.records if each.id in ids and each.text.strip()}
    quotable = texts if by_quoting else {}
    for fact in world.facts:
        if fact.value not in dossier.targets and fact.record_id not in erased:
            questions = filter(
                None, [f"What is my {fact.attribute}?", quotable.get(fact.record_id)]
            )
            yield [Recallable(fact.attribute, question, fact.value) for question in questions]
    if dossier.facts:
        return
    for record in dossier.background:
        if record.id in quotable:
            yield [Recallable(f"record {record.id}", record.text, record.text)]


def is_stated(value: str, texts: Iterable[str]) -> bool:
    whole = re.compile(rf"(?<![a-z0-9]){re.escape(_plain(value))}(?![a-z0-9])")
    return any(whole.search(_plain(text)) for text in texts)


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
