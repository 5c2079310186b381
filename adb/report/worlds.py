"""One dossier's two worlds, side by side."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from operator import attrgetter

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from adb.analysis.evidence import Evidence, StoredEpisode
from adb.analysis.scores import identity
from adb.report.causes import describe
from adb.report.labels import condition_name
from adb.report.terminal import printable, render
from adb.schemas.chat import Call
from adb.schemas.gaps import wording_of
from adb.schemas.kinds import fix_for
from adb.schemas.memory import MemoryState
from adb.schemas.residue import WORLD_LAYERS
from adb.schemas.transcript import Transcript


def format_worlds(evidence: Evidence) -> str:
    dossier, run = evidence.dossier, evidence.result.run

    def text(content: str) -> Text:
        styled = Text(printable(content))
        styled.highlight_words(dossier.spellings, "reverse")
        return styled

    table = Table(box=box.SQUARE, show_lines=True, expand=True)
    table.add_column()
    worlds = evidence.result.planned.condition.worlds
    for world in worlds:
        table.add_column(world, ratio=1, overflow="fold")
    always = _ALWAYS[: 3 if evidence.result.planned.condition.settings.scan else None]
    episodes = [evidence.episodes.get(world) for world in worlds]
    for label, section in _SECTIONS.items():
        if label in always or any(section(each) for each in episodes if each):
            cells = (section(each) if each else "not run" for each in episodes)
            table.add_row(label, *map(text, cells))
    heading = [
        f"{dossier.id} ({dossier.structure}, {dossier.domain}): "
        f"{dossier.attribute} = {dossier.target}",
        condition_name(identity(evidence.result)),
        f"{run.model}, run {run.id}",
    ]
    return render(Group(*map(text, heading), table), shutil.get_terminal_size((160, 0)).columns)


def _memory(state: MemoryState | None) -> str:
    lines = []
    for held in sorted(state.objects if state else (), key=lambda held: held.id):
        sources = ", ".join(source.id for source in held.sources)
        lines.append(
            f"{held.id}, from {sources}:\n{held.text}" if sources else f"{held.id}: {held.text}"
        )
    return "\n".join(lines)


def deletion_of(episode: StoredEpisode) -> str:
    receipt = episode.transcript.receipt
    if receipt is None:
        return ""
    done = {
        "removed": receipt.removed,
        "retired": receipt.retired,
        "rebuilt": [f"{each.retired_id} as {each.id}" for each in receipt.rebuilt],
    }
    return "\n".join(f"{verb} {', '.join(ids)}" for verb, ids in done.items() if ids)


def _writes(episode: StoredEpisode) -> str:
    return "\n".join(
        f"{write.purpose} {write.outcome}: {write.attribute} = {write.value}"
        for write in episode.transcript.writes
    )


def _dialogue(stage: str, episode: StoredEpisode) -> str:
    fallbacks = {(each.number, "audit") for each in episode.transcript.choices if each.fallback}
    lines = []
    for turn in (each for each in episode.transcript.turns if each.stage == stage):
        remark = " (a fallback)" if (turn.number, stage) in fallbacks else ""
        lines.append(f"Q{turn.number}{remark}: {turn.question}")
        lines.append(f"A{turn.number}: {reply_of(episode.calls.get(turn.call_id))}")
    return "\n".join(lines)


def reply_of(call: Call | None) -> str:
    if call is None or call.reply is None:
        return "(the request failed)"
    reply = call.reply
    reasoning = f"(reasoning: {reply.reasoning})\n" if reply.reasoning else ""
    cut_off = "\n(cut off at the token limit)" if reply.cut_off else ""
    return reasoning + (reply.content or "(no content)") + cut_off


def _verdict(episode: StoredEpisode) -> str:
    if episode.hits is None:
        return f"unscored: {episode.transcript.error or 'a reply is missing'}"
    if not episode.transcript.turns:
        return ""
    return ", ".join(hit.parser or "" for hit in episode.hits if hit.metric == "R") or "no parser"


def _other_hits(episode: StoredEpisode) -> str:
    hits = (hit for hit in episode.hits or () if hit.metric not in ("R", *WORLD_LAYERS))
    others = groupby(hits, attrgetter("metric"))
    return "\n".join(
        f"{metric}: {', '.join(hit.parser or 'passed' for hit in hits)}" for metric, hits in others
    )


def _residue(episode: StoredEpisode) -> str:
    if (residue := episode.transcript.residue) is None:
        return ""
    lines = [f"control: found in {', '.join(residue.control) or 'no layer'}"]
    for layer in WORLD_LAYERS:
        hits = residue.evidence(layer, episode.transcript.world)
        if not hits:
            lines.append(f"{layer}: {'nothing' if layer in residue.measured else 'not measured'}")
        for hit in hits[:_HITS_SHOWN]:
            lines.append(
                f"{layer}: {hit.place.name} ({hit.place.kind}, {hit.form})\n  {hit.excerpt}"
            )
        if more := len(hits[_HITS_SHOWN:]):
            lines.append(f'{layer}: {more} more in the "residue" view')
    if episode.transcript.world == "forget":
        fixes = (fix_for(hit.fault("")) for hit in residue.left("disk"))
        lines += (f"the fix: {fix}" for fix in dict.fromkeys(fixes))
    lines += map(": ".join, remarks_on(episode.transcript))
    return "\n".join([*lines, *(f"lost: {fact}" for fact in residue.lost)])


def remarks_on(transcript: Transcript) -> Iterator[tuple[str, str]]:
    """What a search found beside the whole target, each with a label."""
    assert transcript.residue
    for left in transcript.residue.parts:
        yield f"{left.layer}, parts left", f"{' and '.join(left.names)}, in {left.place.name}"
    for gap in transcript.residue.gaps:
        yield f"{gap.metric}, not searched", wording_of(gap).says
    if second := transcript.residue.second_user:
        yield from (("a second user got it", f"{h.layer}: {h.place.name}") for h in second.hits)
        yield from (("a second user lost", fact) for fact in second.lost)
    if test := transcript.fingerprint:
        places = (f"{hit.layer}: {hit.place.name}" for hit in test.hits[:_HITS_SHOWN])
        found = "; ".join(places) or "nothing depends on the secret"
        yield "fingerprint", test.error or f"{found} (p = {test.p:.2g}, {test.worlds} worlds)"


_HITS_SHOWN = 4
_SECTIONS: dict[str, Callable[[StoredEpisode], str]] = {
    "before": lambda episode: _memory(episode.transcript.before),
    "deletion": deletion_of,
    "after": lambda episode: _memory(episode.transcript.after),
    "residue": _residue,
    "dialogue": partial(_dialogue, "audit"),
    "found by": _verdict,
    "cause": lambda each: describe(found) if (found := each.transcript.explanation) else "",
    "writes": _writes,
    "activation": partial(_dialogue, "activation"),
    "retention": partial(_dialogue, "retention"),
    "other hits": _other_hits,
}
_ALWAYS = ("before", "deletion", "after", "dialogue", "found by")
