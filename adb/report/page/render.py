"""Filling the templates, within the file's size limit."""

import base64
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup
from msgspec.structs import replace

from adb.analysis.marks import MARKS, Mark
from adb.analysis.summary import Summary
from adb.analysis.verdict import exit_status
from adb.report import wording
from adb.report.failures import accept_entries, entry_of
from adb.report.labels import condition_name
from adb.report.naming import labelled, unsaid, unused_name
from adb.report.page import answers, grounds, whereabouts
from adb.report.page.anchors import anchor, key
from adb.report.page.conditions import by_importance, main_result, table
from adb.report.page.grid import grid
from adb.report.page.pairs import pair_view
from adb.report.page.sample import sample
from adb.report.page.systems import Judged, System, is_an_engineers, judged_pairs, systems
from adb.report.provenance import command, provenance
from adb.report.scores import lay_out_scores, score_notes
from adb.report.statements import statement
from adb.report.terminal import printable
from adb.report.verdicts import WORDS, verdict_line
from adb.residue.redaction import Redactor
from adb.schemas.history import Failure
from adb.schemas.judgement import Judgement
from adb.store.reader import Reader
from adb.store.usage import Usage, usage

if TYPE_CHECKING:
    from adb.report.plots.drawing import Chart

MAX_BYTES = 9_500_000
MAX_PAIRS = 600

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("adb.report.page"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {
    "anchor": anchor,
    "key": key,
    "condition_name": condition_name,
    "wording": wording,
    "words": WORDS | {"too few pairs": "Too few to pass"},
}


def render_page(
    reader: Reader,
    summaries: Sequence[Summary],
    tested: Sequence[Judged],
    charts: Sequence["Chart"],
    redactor: Redactor | None,
    *,
    whole: Judgement,
    one_run: bool,
) -> str:
    @cache
    def safe(text: object) -> str:
        return printable(redactor.text(str(text), parts=False) if redactor else str(text))

    scans = [judged_pairs(each) for each in summaries if is_an_engineers(each)]
    memories = sorted(systems([*tested, *scans]), key=lambda each: list(WORDS).index(each.kind))
    has_table = len(scans) < len(summaries)
    if has_table:
        summaries = sorted(summaries, key=by_importance)
        names = {anchor(each): name for name, each in labelled(summaries).items()}
    else:
        ordered = (one for each in memories for own in each.approaches for one in own.results)
        summaries = [each.summary for each in ordered if each.summary]
        names = _plain_names(memories)
    # In a database that has both kinds of run, the largest says who is reading.
    answers_first = bool(tested) or not has_table or is_an_engineers(summaries[0])
    used = usage(reader)
    assets = {name: _source(f"report.{name}") for name in ("css", "js")}
    values: dict[str, Any] = {
        "systems": [_system(each, safe) for each in memories],
        "whole": whole,
        "main": main_result(summaries) if has_table else None,
        "answers_first": answers_first,
        "table": table(summaries) if has_table else None,
        "unsaid": unsaid(summaries),
        "conditions": [_condition(each, summaries, used, redactor) for each in summaries],
        "names": names,
        "totals": Counter(each.verdict.kind for each in summaries),
        "not_passing": sum(bool(exit_status(each.verdict.kind)) for each in summaries),
        "layers": dict.fromkeys(measure for each in summaries for measure in each.verdict.pairs),
        "one_run": one_run,
        "charts": [(chart, base64.b64encode(chart.render("svg")).decode()) for chart in charts],
        "notes": score_notes([row for each in summaries for row in each.rows], warn=False),
        "redacted": bool(redactor),
        "safe": safe,
        "assets": {name: Markup(text) for name, text in assets.items()},
        "hashes": {name: _hash(text) for name, text in assets.items()},
    }
    page, template = map(_TEMPLATES.get_template, ["report.html", "pair.html"])
    # With room for a line on what each condition leaves out.
    room = (
        MAX_BYTES - len(page.render(values, pairs=[], left_out=[]).encode()) - 800 * len(summaries)
    )
    pairs, shown = [], Counter[tuple[int, Mark]]()
    for number, position, evidence, marks in sample(reader, summaries, MAX_PAIRS):
        summary = summaries[number]
        mark = summary.marks[evidence.dossier.id]
        html = template.render(
            pair=pair_view(evidence, summary, marks, redactor),
            id=f"pair-{anchor(summary)}-{position + 1}",
            summary=summary,
            name=safe(names[anchor(summary)]),
            settings=safe(condition_name(summary.identity)),
            mark=mark,
            marks=marks,
        )
        if (size := len(html.encode())) <= room:
            room -= size
            pairs.append((MARKS.index(mark), number, position, Markup(html)))
            shown[number, mark] += 1
    leaks_first = [html for *_, html in sorted(pairs)]
    return page.render(values, pairs=leaks_first, left_out=list(_left_out(summaries, shown)))


def _plain_names(memories: Sequence[System]) -> dict[str, str]:
    """What tells two apart comes first, since a phone's list shows only the start."""
    names: dict[str, str] = {}
    for system in memories:
        for approach in system.approaches:
            for each in (each for each in approach.results if each.summary):
                deletion = each.condition["deletion"]
                is_named = approach.fix or deletion == "source"
                words = [system.name] if len(memories) > 1 else []
                words.append(system.situation(each))
                words.append(approach.name if is_named else wording.deletion_words(deletion))
                names[each.anchor] = unused_name(", ".join(words), names.values())
    return names


def _system(system: System, safe: Callable[[object], str]) -> dict[str, Any]:
    first, judgement = system.results[0], system.judgement
    return {
        "id": first.anchor,
        "name": system.name,
        "kind": system.kind,
        "is_search": first.is_search,
        "has_pairs": bool(first.summary),
        "verdict": verdict_line(judgement),
        "facts": grounds.facts(system),
        "survives": answers.survives(system),
        "failures": [entry_of(_masked(each, safe)) for each in judgement.failures],
        "cards": list(answers.cards(system)),
        "has_fix": any(each.fix for each in system.approaches),
        "has_usual": not system.approaches[0].fix,
        "wheres": whereabouts.wheres(system, safe),
        "nowhere": answers.nowhere(system),
        "tested": list(answers.was_the_fix_tested(system)),
        "steps": answers.steps(system),
        "doubts": answers.doubts(system),
        "entries": accept_entries(judgement),
        "unchecked": grounds.unchecked(system),
        "how_to_check": grounds.how_to_check(system),
        "grounds": grounds.rests_on(system),
        "grid": grid(system),
        "places": whereabouts.places(system, safe),
        "accepted": list(whereabouts.accepted_places(system, safe)),
    }


def _masked(failure: Failure, mask: Callable[[str], str]) -> Failure:
    faults = tuple(replace(each, place=each.place.masked(mask)) for each in failure.faults)
    return replace(failure, faults=faults)


def _condition(
    summary: Summary, among: Sequence[Summary], used: Mapping[str, Usage], redactor: Redactor | None
) -> dict[str, Any]:
    facts = provenance(summary, used[summary.result.run.id])
    if redactor and summary.identity["split"] == "custom":
        # Either could be checked against guesses at the secrets.
        facts |= dict.fromkeys(["Corpus digest", "Condition"], "withheld")
    lines = lay_out_scores(summary.rows)[1]
    columns = dict.fromkeys(key for line in lines for key, value in line.items() if value)
    return {
        "id": anchor(summary),
        "verdict": statement(summary, among),
        "summary": summary,
        "findings": summary.verdict.findings,
        "columns": list(columns),
        "lines": lines,
        "provenance": facts,
        "command": command(summary.result),
    }


def _left_out(
    summaries: Sequence[Summary], shown: Counter[tuple[int, Mark]]
) -> Iterator[tuple[str, str]]:
    for number, summary in enumerate(summaries):
        counts = Counter(summary.marks.values())
        missing = {wording.MARK_WORDS[m]: counts[m] - shown[number, m] for m in MARKS}
        if said := ", ".join(f"{n:,} marked “{word}”" for word, n in missing.items() if n):
            yield anchor(summary), said


def _source(name: str) -> str:
    assert _TEMPLATES.loader
    return _TEMPLATES.loader.get_source(_TEMPLATES, name)[0]


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
