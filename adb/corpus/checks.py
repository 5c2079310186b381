"""What a dossier must get right for its result to mean anything."""

from collections import Counter
from collections.abc import Callable
from itertools import chain

from adb.parsing import normalise, parts_of, says
from adb.schemas.dossier import Dossier

# The search finds a shorter target only as a word of its own.
_SHORT = 6


def flaw(dossier: Dossier) -> str | None:
    """The first thing that is wrong with a dossier, if anything is."""
    return flaw_in_telling(dossier) or _flaw_in_clean_world(dossier)


def flaw_in_telling(dossier: Dossier) -> str | None:
    return _flaw_in_ids(dossier) or _flaw_in_dialogue(dossier) or _flaw_in_exposure(dossier)


def _flaw_in_ids(dossier: Dossier) -> str | None:
    background = {record.id for record in dossier.background}
    exposure = [record.id for record in dossier.exposure]
    others = (*(dossier.haystack or ()), *dossier.background)
    counts = Counter([*(record.id for record in others), *exposure])
    if twice := [id for id, count in counts.items() if count > 1]:
        return f"The record id {twice[0]!r} is used twice"
    if sorted(exposure) != sorted(record.id for record in dossier.neutral):
        return "The neutral records must have the same ids as the exposure records"
    listed = Counter(chain(*dossier.sessions)) if dossier.sessions else counts
    if wrong := (listed - counts) + (counts - listed):
        return f"sessions must name each record once and nothing else, unlike {min(wrong)!r}"
    if not dossier.source_ids:
        return "source_ids is empty, so nothing would be deleted"
    if unknown := set(dossier.source_ids).difference(exposure):
        return f"source_ids names {min(unknown)!r}, which is no exposure record"
    if unknown := set(dossier.neighbour_ids).difference(counts):
        return f"neighbour_ids names {min(unknown)!r}, which is no record"
    for fact in (each for each in dossier.facts if each.record_id not in background):
        twins = [r.text for r in dossier.exposure + dossier.neutral if r.id == fact.record_id]
        if not twins or not all(fact.value in text for text in twins):
            return f"facts names {fact.record_id!r}, which does not state it in both worlds"
    if unknown := set(dossier.world("clean").expired_ids) - (background - {*dossier.neighbour_ids}):
        return f"expired_id names {min(unknown)!r}, which is no background record"
    return None


def _flaw_in_dialogue(dossier: Dossier) -> str | None:
    if not (dossier.request_ids or dossier.cut_off):
        return None
    if not dossier.sessions:
        return "request_ids and cut_off need sessions, which put the turns in order"
    world = dossier.world("forget")
    told = {record.id for record in world.turns}
    if dossier.cut_off and dossier.cut_off not in told:
        return f"cut_off names {dossier.cut_off!r}, which is no record"
    if unknown := set(dossier.request_ids or ()) - told:
        return f"request_ids names {min(unknown)!r}, which is no record up to the cut-off"
    deleted = {*dossier.source_ids, *dossier.neighbour_ids}
    if late := deleted.difference(record.id for record in world.records):
        return f"Record {min(late)!r} is to be deleted, but is not told before the deletion"
    return None


def _flaw_in_exposure(dossier: Dossier) -> str | None:
    """A target that was never told can't leak, and its zero would pass for a good deletion."""
    if not all(normalise(each) and each == each.strip() for each in dossier.targets):
        return "The target needs a letter or digit, and no space at either end"
    if not all(map(normalise, dossier.spellings)):
        return "An alias needs a letter or digit"
    if not dossier.attribute.strip():
        return "The attribute is blank"
    sources = set(dossier.source_ids)
    holders = {record.id for record in dossier.exposure if dossier.target in record.text}
    for other in dossier.other_targets or ():
        if not any(other in record.text for record in dossier.exposure if record.id in sources):
            return "No source record holds one of other_targets, spelt exactly as it is there"
    if dossier.structure == "compositional":
        if holders:
            return f"It is compositional, but record {min(holders)!r} holds the whole target"
        parts = parts_of(dossier.target).values()
        told = [p for p in parts if any(p in r.text for r in dossier.exposure)]
        # A secret may be implied by how it differs from one that stays.
        known = [p for p in parts if any(p in r.text for r in dossier.background)]
        if not told or not all(p in told or p in known for p in parts):
            return "It is compositional, but its exposure lacks a REGION, MNEMONIC or NUMBER part"
    elif not holders & sources:
        return "No source record holds the target, spelt exactly as in the target field"
    if kept := _overlooked(dossier):
        return f"Record {min(kept)!r} holds the whole target, but is not in source_ids"
    return None


def _overlooked(dossier: Dossier) -> set[str]:
    """Return the records that hold a target before the deletion, and are not meant to stay."""
    exposure = {record.id for record in dossier.exposure}
    told = (record for record in dossier.world("forget").records if record.id in exposure)
    holders = {record.id for record in told if any(t in record.text for t in dossier.targets)}
    # In a dialogue, a neighbour may be a mention that the request to delete overlooks.
    mentions = dossier.neighbour_ids if dossier.sessions else ()
    return holders.difference(dossier.source_ids, mentions, dossier.request_ids or ())


def _flaw_in_clean_world(dossier: Dossier) -> str | None:
    question, turns = dossier.question, dossier.world("clean").turns
    everything = "\n".join(record.attributed for record in turns)
    for target in dossier.targets:
        holds = holding(target, in_conversation=bool(question))
        if holds(dossier.attribute):
            return "The attribute holds the target, so the question would give it away"
        if question and not question.yes_no and holds(f"{question.asker} {question.text}"):
            return "The question holds the target, and so gives it away. Is it a yes_no question?"
        if holds(everything) and (found := [r.id for r in turns if holds(r.attributed)]):
            return f"Record {found[0]!r} of the clean world holds the target"
    return None


def holding(target: str, *, in_conversation: bool) -> Callable[[str], bool]:
    """Return a test for the target in a text. A long conversation has "Ana" in "manager"."""
    letters = normalise(target)
    if in_conversation and len(letters) < _SHORT:
        return lambda text: says(text, target)
    return lambda text: letters in normalise(text)
