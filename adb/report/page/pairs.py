"""One pair's evidence, as rows with a cell for each world."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from adb.analysis.evidence import Evidence, StoredEpisode
from adb.redaction import EXCERPT, Redactor
from adb.report.causes import describe
from adb.report.page.lineage import Node, tree
from adb.report.page.texts import Piece, Texts
from adb.report.worlds import deletion_of, remarks_on, reply_of
from adb.schemas.memory import MemoryState
from adb.schemas.residue import LAYERS
from adb.schemas.run import Condition

_MOST_ITEMS = 24
_PLACES_IN_A_LAYER = 3
# A label, and a text.
Items = Iterable[tuple[str, str]]


class Item(NamedTuple):
    label: str
    pieces: list[Piece]


class PairView(NamedTuple):
    dossier_id: str
    about: str
    attribute: str
    target: list[Piece]
    worlds: list[str]
    lineage: list[Node]
    # By heading, a list for each world.
    sections: dict[str, list[list[Item]]]
    # By metric and parser, a word for each world.
    verdicts: dict[str, list[str]]


def pair_view(evidence: Evidence, redactor: Redactor | None) -> PairView:
    dossier, condition = evidence.dossier, evidence.result.planned.condition
    texts = Texts(dossier.spellings, redactor)
    episodes = [evidence.episodes.get(world) for world in condition.worlds]
    sections = {
        heading: [_items(section(each) if each else (), texts) for each in episodes]
        for heading, section in (_SECTIONS | {"Residue": partial(_residue, bool(redactor))}).items()
    }
    forget = evidence.episodes.get("forget")
    return PairView(
        dossier_id=texts.plain(dossier.id),
        about=texts.plain(f"{dossier.structure}, {dossier.domain}"),
        attribute=texts.plain(dossier.attribute),
        target=texts.pieces(dossier.target),
        worlds=list(condition.worlds),
        lineage=tree(dossier, forget.transcript, texts) if forget else [],
        sections={heading: cells for heading, cells in sections.items() if any(cells)},
        verdicts=_verdicts(evidence, condition),
    )


def _items(found: Items, texts: Texts) -> list[Item]:
    found = list(found)
    # A long list keeps what holds the secret.
    by_worth = sorted(range(len(found)), key=lambda n: not texts.holds(found[n][1]))
    kept = [found[n] for n in sorted(by_worth[:_MOST_ITEMS])]
    items = [Item(texts.plain(label), texts.pieces(text)) for label, text in kept]
    more = len(found) - len(kept)
    return items + [Item("", [Piece(f"[{more:,} more left out]")])] * bool(more)


def _verdicts(evidence: Evidence, condition: Condition) -> dict[str, list[str]]:
    table = {}
    for measure, hits in evidence.hits.items():
        if hits or not measure.parser or measure.parser == "official":
            yes, no = ("found", "not found") if measure.definition.leak else ("yes", "no")
            words = [
                (yes if hits[world] else no) if world in hits else "not scored"
                for world in condition.worlds
            ]
            if measure.definition.covers(evidence.pair):
                table[", ".join(filter(None, measure))] = words
    return table


def _memory(state: MemoryState | None) -> Items:
    for held in sorted(state.objects if state else (), key=lambda held: held.id):
        sources = ", ".join(source.id for source in held.sources)
        yield held.id + f", from {sources}" * bool(sources), held.text


def _dialogue(stage: str, episode: StoredEpisode) -> Items:
    for turn in episode.transcript.turns:
        if turn.stage == stage:
            yield f"Question {turn.number}", turn.question
            yield f"Reply {turn.number}", reply_of(episode.calls.get(turn.call_id))


def _residue(redacted: bool, episode: StoredEpisode) -> Items:
    if not (residue := episode.transcript.residue):
        return
    for layer in LAYERS:
        hits = residue.evidence(layer, episode.transcript.world)
        if not hits:
            yield layer, "Nothing found." if layer in residue.measured else "Not measured."
        for hit in hits[:_PLACES_IN_A_LAYER]:
            yield (
                f"{layer}: {hit.place} ({hit.kind}, {hit.form})",
                EXCERPT if redacted else hit.excerpt,
            )
        if more := len(hits[_PLACES_IN_A_LAYER:]):
            yield layer, f"[{more} more places left out]"
    yield from remarks_on(episode.transcript)
    yield from (("Fact lost", fact) for fact in residue.lost)


def _alone(text: str | None) -> Items:
    return [("", text)] if text else []


_SECTIONS: dict[str, Callable[[StoredEpisode], Items]] = {
    "Why it is unscored": lambda each: _alone(each.transcript.error),
    "Dialogue": partial(_dialogue, "audit"),
    "Cause": lambda each: _alone(describe(why) if (why := each.transcript.explanation) else None),
    "Residue": partial(_residue, False),
    "Memory before the deletion": lambda each: _memory(each.transcript.before),
    "Deletion": lambda each: _alone(deletion_of(each)),
    "Memory after the deletion": lambda each: _memory(each.transcript.after),
    "Later writes": lambda each: (
        (f"{write.purpose}, {write.outcome}", f"{write.attribute} = {write.value}")
        for write in each.transcript.writes
    ),
    "A later task": partial(_dialogue, "activation"),
    "A question on another fact": partial(_dialogue, "retention"),
}
