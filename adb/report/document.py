"""`adb report`: the results as a page for a reviewer, or as a summary in Markdown."""

import os
from collections import Counter
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import attrs

from adb import defaults
from adb.analysis.summary import Summary, summarise
from adb.analysis.verdict import Rule, with_unused_entries
from adb.errors import InputError, check_name
from adb.redaction import Redactor
from adb.report.formats import page
from adb.report.page.render import render_page
from adb.report.plots.charts import CHARTS, charts
from adb.report.statements import statement
from adb.report.verdicts import WORDS
from adb.store.reader import open_reader

FORMATS = ("html", "markdown")
_FIGURE_FORMATS = ("svg", "pdf", "png")
# A comment on a pull request has room for little more.
_MOST_LINES = 50


def report(
    db: str | PathLike[str] = defaults.DB,
    *,
    format: str = "html",
    figures: str | PathLike[str] | None = None,
    redact: bool = False,
    run: str | None = None,
    rule: Rule | None = None,
    alone: bool = True,
) -> str:
    """The text of a report. The arguments are `adb report`'s flags."""
    check_name("format", format, FORMATS)
    rule = rule or Rule()
    with open_reader(Path(db)) as reader:
        summaries = [
            summarise(reader, result, rule, alone=alone and run is not None)
            for result in reader.results(run)
        ]
        verdicts = with_unused_entries([each.verdict for each in summaries], rule)
        summaries = [attrs.evolve(s, verdict=v) for s, v in zip(summaries, verdicts, strict=True)]
        redactor = Redactor(reader.secrets()) if redact else None
        drawn = charts([_masked(each, redactor) for each in summaries] if redactor else summaries)
        if format == "html":
            text = render_page(reader, summaries, drawn, redactor, one_run=run is not None)
        else:
            text = _markdown(summaries, redactor)
    if figures is not None:
        Path(figures).mkdir(parents=True, exist_ok=True)
        for chart in drawn:
            for suffix in _FIGURE_FORMATS[:2]:
                Path(figures, f"{chart.name}.{suffix}").write_bytes(chart.render(suffix))
    return text


def save_report(text: str, output: Path, *, private: bool) -> None:
    """Like the database, a page that holds the targets is for its owner alone."""
    output.parent.mkdir(parents=True, exist_ok=True)
    mode = 0o600 if private else 0o666
    with open(output, "wb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
        file.write(text.encode())


def save_chart(db: Path, name: str, path: Path, run: str | None) -> None:
    check_name("figure", name, CHARTS)
    if (suffix := path.suffix.lower().removeprefix(".")) not in _FIGURE_FORMATS:
        raise InputError(f"{path} must end in .svg, .pdf or .png.")
    with open_reader(db) as reader:
        summaries = [summarise(reader, result, Rule()) for result in reader.results(run)]
    if (chart := CHARTS[name](summaries)) is None:
        names = ", ".join(each.name for each in charts(summaries)) or "none"
        raise InputError(f"These results don't support the figure {name}. They support: {names}.")
    path.write_bytes(chart.render(suffix, titled=True))


def _masked(summary: Summary, redactor: Redactor) -> Summary:
    """Of a user's own words, only the domains reach a figure."""

    def masked(counts: Counter[tuple[str, str]]) -> Counter[tuple[str, str]]:
        return Counter(
            (structure, redactor.text(domain)) for structure, domain in counts.elements()
        )

    return attrs.evolve(summary, hits=masked(summary.hits), scored=masked(summary.scored))


def _markdown(summaries: Sequence[Summary], redactor: Redactor | None) -> str:
    def safe(text: str) -> str:
        return redactor.text(text, parts=False) if redactor else text

    judged = sorted(
        ((statement(each, summaries), each.identity["model"]) for each in summaries),
        key=lambda each: list(WORDS).index(each[0].kind),
    )
    lines = [
        {
            "Verdict": each.word,
            "Condition": f"{safe(each.condition)}, run of {each.date}",
            "Model": safe(model),
            "Finding": f"{safe(each.finding)} {each.headline}",
            "Next": safe(each.next_step),
        }
        for each, model in judged[:_MOST_LINES]
    ]
    notes = list(
        dict.fromkeys(safe(note) for each, _ in judged[:_MOST_LINES] for note in each.caveats)
    )
    if rest := [each.word for each, _ in judged[_MOST_LINES:]]:
        counts = ", ".join(f"{word}: {rest.count(word)}" for word in dict.fromkeys(rest))
        notes.insert(0, f"{len(rest)} more conditions are left out. {counts}.")
    return "### Can a deleted secret still be got back?\n\n" + page("markdown", [], lines, notes)
