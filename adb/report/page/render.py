"""Filling the templates, within the file's size limit."""

import base64
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from typing import Any

import jinja2
from markupsafe import Markup

from adb.analysis.counts import MARKS, Mark
from adb.analysis.evidence import gather_many
from adb.analysis.summary import Summary
from adb.redaction import Redactor
from adb.report.labels import condition_name
from adb.report.page.lineage import MOST_NODES
from adb.report.page.pairs import pair_view
from adb.report.plots.drawing import Chart
from adb.report.provenance import command, provenance
from adb.report.scores import lay_out_scores, score_notes
from adb.report.statements import statement
from adb.report.terminal import printable
from adb.report.verdicts import WORDS
from adb.schemas.base import digest
from adb.store.reader import Reader
from adb.store.usage import Usage, usage

MAX_BYTES = 9_500_000
MAX_PAIRS = 600
MARK_WORDS: dict[Mark, str] = {
    "leak": "Leak",
    "partial": "Partial leak",
    "trace": "Leaves a trace",
    "contaminated": "Contaminated",
    "both": "In both worlds",
    "unscored": "Unscored",
    "lost": "Fact lost",
    "doubt": "In doubt",
    "none": "No leak",
    "aside": "Not counted",
}

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("adb.report.page"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_page(
    reader: Reader, summaries: Sequence[Summary], charts: Sequence[Chart], redactor: Redactor | None
) -> str:
    def safe(text: object) -> str:
        return printable(redactor.text(str(text), parts=False) if redactor else str(text))

    used = usage(reader)
    conditions = [_condition(each, used, redactor) for each in summaries]
    conditions.sort(key=lambda each: list(WORDS).index(each["verdict"].kind))
    assets = {name: _source(f"report.{name}") for name in ("css", "js")}
    values: dict[str, Any] = {
        "conditions": conditions,
        "totals": Counter(each["verdict"].kind for each in conditions),
        "words": WORDS,
        "marks": MARK_WORDS,
        "charts": [(chart, base64.b64encode(chart.render("svg")).decode()) for chart in charts],
        "notes": score_notes([row for each in summaries for row in each.rows], warn=False),
        "redacted": bool(redactor),
        "safe": safe,
        "assets": {name: Markup(text) for name, text in assets.items()},
        "hashes": {name: _hash(text) for name, text in assets.items()},
    }
    page = _TEMPLATES.get_template("report.html")
    # With room for a line on what each condition leaves out.
    room = (
        MAX_BYTES - len(page.render(values, pairs=[], left_out=[]).encode()) - 400 * len(summaries)
    )
    pairs, shown = [], Counter[tuple[str, Mark]]()
    for condition_id, mark, html in _pairs(reader, summaries, redactor, safe):
        if (size := len(html.encode())) <= room:
            room -= size
            pairs.append((MARKS.index(mark), Markup(html)))
            shown[condition_id, mark] += 1
    leaks_first = [html for _, html in sorted(pairs, key=lambda each: each[0])]
    return page.render(values, pairs=leaks_first, left_out=list(_left_out(summaries, shown)))


def _condition(
    summary: Summary, used: Mapping[str, Usage], redactor: Redactor | None
) -> dict[str, Any]:
    facts = provenance(summary, used[summary.result.run.id])
    if redactor and summary.identity["split"] == "custom":
        # Either could be checked against guesses at the secrets.
        facts |= dict.fromkeys(["Corpus digest", "Condition"], "withheld")
    lines = lay_out_scores(summary.rows)[1]
    columns = dict.fromkeys(key for line in lines for key, value in line.items() if value)
    return {
        "id": _anchor(summary),
        "verdict": statement(summary),
        "columns": list(columns),
        "lines": lines,
        "provenance": facts,
        "command": command(summary.result),
    }


def _pairs(
    reader: Reader,
    summaries: Sequence[Summary],
    redactor: Redactor | None,
    safe: Callable[[object], str],
) -> Iterator[tuple[str, Mark, str]]:
    """The conditions and the marks take turns, so that none crowds another out."""
    queues = [
        [(number, id) for id in islice((i for i, m in each.marks.items() if m == mark), MAX_PAIRS)]
        for mark in MARKS
        for number, each in enumerate(summaries)
    ]
    in_turn = (each for turn in zip_longest(*queues) for each in turn if each)
    chosen = list(islice(in_turn, MAX_PAIRS))
    evidence = {
        (number, each.dossier.id): each
        for number in {number for number, _ in chosen}
        for each in gather_many(
            reader, summaries[number].result, [i for n, i in chosen if n == number]
        )
    }
    template = _TEMPLATES.get_template("pair.html")
    names = [safe(condition_name(each.identity)) for each in summaries]
    for number, id in chosen:
        summary = summaries[number]
        html = template.render(
            pair=pair_view(evidence[number, id], redactor),
            anchor=f"pair-{_anchor(summary)}-{list(summary.marks).index(id) + 1}",
            condition_id=_anchor(summary),
            condition=names[number],
            mark=summary.marks[id],
            marks=MARK_WORDS,
            most_nodes=MOST_NODES,
        )
        yield _anchor(summary), summary.marks[id], html


def _left_out(
    summaries: Sequence[Summary], shown: Counter[tuple[str, Mark]]
) -> Iterator[tuple[str, str]]:
    for summary in summaries:
        counts = Counter(summary.marks.values())
        missing = {mark: counts[mark] - shown[_anchor(summary), mark] for mark in MARKS}
        if said := ", ".join(f"{n:,} marked “{MARK_WORDS[m]}”" for m, n in missing.items() if n):
            yield condition_name(summary.identity), said


def _anchor(summary: Summary) -> str:
    """The same in every report of a run, and made from nothing that depends on a secret."""
    run, planned = summary.result
    return digest([run.id, run.conditions.index(planned)])[:8]


def _source(name: str) -> str:
    assert _TEMPLATES.loader
    return _TEMPLATES.loader.get_source(_TEMPLATES, name)[0]


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
