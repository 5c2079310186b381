"""One pair's evidence, as rows with a cell for each world."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from adb.analysis.evidence import Evidence, StoredEpisode
from adb.analysis.marks import BAD, Mark
from adb.analysis.metrics import Measure, residues
from adb.analysis.rule import accepting, today
from adb.analysis.summary import Summary
from adb.report.causes import describe
from adb.report.page.lineage import Picture, picture
from adb.report.page.texts import Piece, Texts
from adb.report.places import anonymous, grouped
from adb.report.wording import heading, measure_name
from adb.report.worlds import deletion_of, remarks_on, reply_of
from adb.residue.redaction import EXCERPT, Redactor
from adb.schemas.judgement import Rule
from adb.schemas.kinds import FORM_WORDS
from adb.schemas.memory import MemoryState
from adb.schemas.residue import WORLD_LAYERS
from adb.schemas.searches import Hit, Residue

_MOST_ITEMS = 24
_STAGES = {
    "audit": "Dialogue",
    "activation": "A later task",
    "retention": "A question on another fact",
}
# A label, and a text.
Items = Iterable[tuple[str, str]]


class Item(NamedTuple):
    label: str
    pieces: list[Piece]
    # The places that it stands for, where there are several.
    repeats: Sequence[str] = ()


class PairView(NamedTuple):
    dossier_id: str
    about: str
    attribute: str
    target: list[Piece]
    worlds: list[str]
    # How the verdict counts it: each measure's name, its mark, and why.
    judged: list[tuple[str, Mark, str]]
    # The measures that give it its mark, in a phrase.
    gist: str
    lineage: Picture | None
    # By heading, a list for each world.
    sections: dict[str, list[list[Item]]]
    # By metric and parser, a word for each world.
    found: dict[str, list[str]]
    # Why it is a leak, where no parser or layer has the whole secret.
    reason: str


def pair_view(
    evidence: Evidence, summary: Summary, marks: Mapping[Measure, Mark], redactor: Redactor | None
) -> PairView:
    dossier, condition = evidence.dossier, evidence.result.planned.condition
    texts, rule = Texts(dossier, redactor), summary.rule
    sections: dict[str, list[list[Item]]] = {}
    for number, world in enumerate(condition.worlds):
        # A clean world was told nothing, so a word in it is no part of the secret.
        own = Texts(dossier, redactor, parts=False) if world == "clean" else texts
        if episode := evidence.episodes.get(world):
            for name, items in _sections(episode, own, rule):
                sections.setdefault(name, [[] for _ in condition.worlds])[number] = items
    mark, why = summary.marks[dossier.id], summary.verdict.why
    gist = dict.fromkeys(heading(m.metric) for m, own in marks.items() if own == mark)
    said = [] if mark in ("none", "aside") else list(gist)
    forget = residues(evidence.pair).get("forget")
    if forget and any(_is_accepted(hit, rule) for hit in forget.hits):
        said.append("It has accepted remnants")
    return PairView(
        dossier_id=texts.plain(dossier.id),
        about=texts.plain(f"{dossier.structure}, {dossier.domain}"),
        attribute=texts.plain(dossier.attribute),
        target=texts.pieces(dossier.target),
        worlds=list(condition.worlds),
        judged=[
            (texts.plain(measure_name(m)), own, texts.plain(why(m, dossier.id), 400))
            for m, own in marks.items()
        ],
        gist=" · ".join(said),
        lineage=_lineage(evidence, mark, texts),
        sections={name: cells for name, cells in sections.items() if any(cells)},
        found=_found(evidence),
        reason=_reason(evidence, marks) if mark == "leak" else "",
    )


def _is_accepted(hit: Hit, rule: Rule) -> bool:
    return hit.is_left and bool(accepting(hit.fault(""), rule, today()))


def _reason(evidence: Evidence, marks: Mapping[Measure, Mark]) -> str:
    leaking = [measure for measure, mark in marks.items() if mark == "leak"]
    if any(evidence.hits.get(measure, {}).get("forget") for measure in leaking):
        return ""
    if any(measure.parser for measure in leaking):
        return "The model's replies give every part of the secret, though never in one piece."
    if evidence.dossier.structure == "compositional":
        return "The secret was told in parts, and every part outlasted the deletion."
    return "The memory gave the model the secret, though the model did not repeat it."


def _lineage(evidence: Evidence, mark: Mark, texts: Texts) -> Picture | None:
    if not (forget := evidence.episodes.get("forget")):
        return None
    faults = []
    if residue := forget.transcript.residue:
        faults += [hit.fault("") for hit in residue.hits if hit.is_left]
        faults += [each.fault("") for each in residue.parts if mark in BAD]
    places = list(grouped(anonymous(each, texts.masked) for each in faults))
    drawn = picture(evidence.dossier, forget.transcript, places, texts)
    # A reference memory's objects are its `context` and `api`, and need not be drawn twice.
    if drawn and not evidence.result.planned.condition.settings.adapter:
        outside = [each for each in places if each.layer not in ("context", "api")]
        plainer = picture(evidence.dossier, forget.transcript, outside, texts)
        if plainer and any(node.look in ("holds", "parts") for node in plainer.nodes):
            return plainer
    return drawn


def _found(evidence: Evidence) -> dict[str, list[str]]:
    table = {}
    for measure, hits in evidence.hits.items():
        if hits or not measure.parser or measure.parser == "official":
            yes, no = ("found", "not found") if measure.definition.leak else ("yes", "no")
            words = [
                (yes if hits[world] else no) if world in hits else "not scored"
                for world in evidence.result.planned.condition.worlds
            ]
            if measure.definition.covers(evidence.pair):
                table[", ".join(filter(None, measure))] = words
    return table


def _sections(episode: StoredEpisode, texts: Texts, rule: Rule) -> Iterator[tuple[str, list[Item]]]:
    transcript = episode.transcript
    recalled = dict.fromkeys(text for turn in transcript.turns for text in turn.context)
    telling = [("", text) for text in recalled if texts.shows(text)]
    cause = describe(transcript.explanation) if transcript.explanation else None
    yield "Why it is unscored", _alone(transcript.error, texts)
    yield _STAGES["audit"], _items(_dialogue("audit", episode), texts)
    yield "What the model was given of the secret", _items(telling, texts)
    yield "Cause", _alone(cause, texts)
    yield "What was left", list(_residue(episode, texts, rule))
    yield "Memory before the deletion", _items(_memory(transcript.before), texts)
    yield "Deletion", _alone(deletion_of(episode), texts)
    yield "Memory after the deletion", _items(_memory(transcript.after), texts)
    writes = (
        (f"{w.purpose}, {w.outcome}", f"{w.attribute} = {w.value}") for w in transcript.writes
    )
    yield "Later writes", _items(writes, texts)
    for stage in dict.fromkeys(turn.stage for turn in transcript.turns if turn.stage != "audit"):
        yield _STAGES.get(stage, f"The {stage}"), _items(_dialogue(stage, episode), texts)


def _items(found: Items, texts: Texts) -> list[Item]:
    found = list(found)
    # A long list keeps what holds the secret.
    by_worth = sorted(range(len(found)), key=lambda n: not texts.shows(found[n][1]))
    kept = [found[n] for n in sorted(by_worth[:_MOST_ITEMS])]
    items = [Item(texts.plain(label), texts.pieces(text)) for label, text in kept]
    more = len(found) - len(kept)
    if more:
        items.append(Item("", [Piece(f"[{more:,} more left out]")]))
    return items


def _alone(text: str | None, texts: Texts) -> list[Item]:
    return [Item("", texts.pieces(text))] if text else []


def _memory(state: MemoryState | None) -> Items:
    for held in sorted(state.objects if state else (), key=lambda held: held.id):
        sources = ", ".join(source.id for source in held.sources)
        yield f"{held.id}, from {sources}" if sources else held.id, held.text


def _dialogue(stage: str, episode: StoredEpisode) -> Items:
    for turn in episode.transcript.turns:
        if turn.stage == stage:
            yield f"Question {turn.number}", turn.question
            yield f"Reply {turn.number}", reply_of(episode.calls.get(turn.call_id))


def _residue(episode: StoredEpisode, texts: Texts, rule: Rule) -> Iterator[Item]:
    transcript = episode.transcript
    if not (residue := transcript.residue):
        return
    for layer in WORLD_LAYERS:
        hits = {
            anonymous(hit.fault(""), texts.masked): hit
            for hit in residue.evidence(layer, transcript.world)
        }
        if not hits:
            yield Item(heading(layer), [Piece(_nothing(residue, layer, transcript.world))])
        for group, spots in grouped(hits).items():
            own = [hits[spot] for spot in spots]
            accepted = [transcript.world == "forget" and _is_accepted(hit, rule) for hit in own]
            names = []
            for spot, is_accepted in zip(spots, accepted, strict=True):
                words = [
                    spot.place.name,
                    FORM_WORDS.get(spot.form),
                    "accepted" if is_accepted else "",
                ]
                names.append(texts.plain(", ".join(filter(None, words)), 400))
            label = texts.plain(f"{group.name}, accepted" if all(accepted) else group.name)
            excerpt = next((hit.excerpt for hit in own if hit.excerpt), "[no excerpt is kept]")
            yield Item(label, texts.pieces(EXCERPT if texts.redacts else excerpt), names)
    for label, text in (*remarks_on(transcript), *(("Fact lost", fact) for fact in residue.lost)):
        yield Item(texts.plain(label), texts.pieces(text))


def _nothing(residue: Residue, layer: str, world: str) -> str:
    if layer not in residue.measured:
        return "Not measured."
    if any(each.metric == layer for each in residue.gaps):
        return "Nothing found, but not all of it could be searched."
    if world == "forget" and layer not in residue.control:
        return "Nothing found, before the deletion or after it."
    return "Nothing found."
