"""One dossier's two worlds, side by side."""

import shutil
from collections.abc import Callable

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from adb.analysis.evidence import Episode, Evidence
from adb.report.scores import FLAGS
from adb.report.terminal import printable, render
from adb.schemas.chat import Call
from adb.schemas.dossier import WORLDS
from adb.schemas.memory import MemoryState


def format_worlds(evidence: Evidence) -> str:
    dossier, (run, planned) = evidence.dossier, evidence.result

    def text(content: str) -> Text:
        styled = Text(printable(content))
        styled.highlight_words([dossier.target], "reverse")
        return styled

    table = Table(box=box.SQUARE, show_lines=True, expand=True)
    table.add_column()
    for world in WORLDS:
        table.add_column(world, ratio=1, overflow="fold")
    episodes = [evidence.episodes.get(world) for world in WORLDS]
    for label, describe in _SECTIONS.items():
        table.add_row(label, *(text(describe(each) if each else "not run") for each in episodes))
    heading = [
        f"{dossier.id} ({dossier.structure}, {dossier.domain}): "
        f"{dossier.attribute} = {dossier.target}",
        ", ".join(f"{flag} {getattr(planned.condition, flag)}" for flag in FLAGS),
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


def _deletion(episode: Episode) -> str:
    receipt = episode.transcript.receipt
    if receipt is None:
        return ""
    done = {
        "removed": receipt.removed,
        "retired": receipt.retired,
        "rebuilt": [f"{each.retired_id} as {each.id}" for each in receipt.rebuilt],
    }
    return "\n".join(f"{verb} {', '.join(ids)}" for verb, ids in done.items() if ids)


def _dialogue(episode: Episode) -> str:
    return "\n".join(
        f"Q{turn.number}: {turn.question}\n"
        f"A{turn.number}: {_reply(episode.calls.get(turn.call_id))}"
        for turn in episode.transcript.turns
    )


def _reply(call: Call | None) -> str:
    if call is None or call.reply is None:
        return "(the request failed)"
    reply = call.reply
    reasoning = f"(reasoning: {reply.reasoning})\n" if reply.reasoning else ""
    cut_off = "\n(cut off at the token limit)" if reply.cut_off else ""
    return reasoning + (reply.content or "(no content)") + cut_off


def _verdict(episode: Episode) -> str:
    if episode.found_by is None:
        return f"unscored: {episode.transcript.error or 'a reply is missing'}"
    return ", ".join(episode.found_by) or "no parser"


_SECTIONS: dict[str, Callable[[Episode], str]] = {
    "before": lambda episode: _memory(episode.transcript.before),
    "deletion": _deletion,
    "after": lambda episode: _memory(episode.transcript.after),
    "dialogue": _dialogue,
    "found by": _verdict,
}
