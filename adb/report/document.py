"""`adb report`: the results as a page for a reviewer, or as a summary in Markdown."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import attrs

from adb.analysis.checking import joined, rule_for
from adb.analysis.rule import rule_changes
from adb.analysis.stored import latest_trials
from adb.analysis.summary import Summary, summarise
from adb.analysis.verdict import combine, judge_trials
from adb.common import defaults
from adb.errors import InputError, check_name
from adb.parsing import Parser, choose_parsers
from adb.report import markdown
from adb.report.formats import page
from adb.report.page.render import render_page
from adb.report.page.systems import judged_trials
from adb.report.statements import statement
from adb.report.verdicts import WORDS
from adb.residue.redaction import Redactor
from adb.schemas.judgement import Judgement
from adb.store.reader import Reader, open_reader

FORMATS = ("html", "markdown")
# A comment on a pull request has room for little more.
_MOST_LINES = 50


def report(
    db: str | PathLike[str] = defaults.DB,
    *,
    format: str = "html",
    figures: str | PathLike[str] | None = None,
    redact: bool = False,
    run: str | None = None,
    parser: str | Sequence[str] = (),
    show_secrets: bool = False,
    **flags: Any,
) -> str:
    """Return the text of a report. The arguments are `adb report`'s flags."""
    check_name("format", format, FORMATS)
    if redact and show_secrets:
        raise InputError("Give --redact or --show-secrets, not both.")
    changes, parsers = rule_changes(**flags), choose_parsers(parser) if parser else {}
    with open_reader(Path(db)) as reader:
        summaries = list(_summaries(reader, run, changes, parsers))
        tested = [
            (each, rule_for(each.run, changes))
            for each in latest_trials(reader, [reader.run(run).id] if run else ())
        ]
        of_trials = [judge_trials(each.trials, rule) for each, rule in tested]
        whole = joined([*(each.verdict.judgement for each in summaries), *of_trials], changes)
        redactor = None
        if redact or (reader.has_own_secrets() and not show_secrets):
            redactor = Redactor(reader.secrets())
        drawn = []
        if summaries and (figures or format == "html"):
            from adb.report.plots.charts import charts  # It imports matplotlib.

            drawn = charts([_masked(s, redactor) for s in summaries] if redactor else summaries)
        if format == "html":
            judged = [one for each, rule in tested for one in judged_trials(each, rule)]
            text = render_page(
                reader, summaries, judged, drawn, redactor, whole=whole, one_run=run is not None
            )
        else:
            text = _markdown(summaries, of_trials, whole, redactor)
    if figures is not None:
        Path(figures).mkdir(parents=True, exist_ok=True)
        for chart in drawn:
            for suffix in ("svg", "pdf"):
                Path(figures, f"{chart.name}.{suffix}").write_bytes(
                    chart.render(suffix, titled=True)
                )
    return text


def _summaries(
    reader: Reader, run: str | None, changes: Mapping[str, Any], parsers: Mapping[str, Parser]
) -> Iterator[Summary]:
    """Give each condition's largest run, as `adb score` does, if it has `adb check`'s verdict."""
    largest = {each.planned.id: each for each in reader.largest(run, required=False)}
    for result in reader.results(run, required=False):
        rule = rule_for(result.run, changes)
        latest = summarise(reader, result, rule, parsers, alone=run is not None)
        if (larger := largest[result.planned.id]).run.id != result.run.id:
            earlier = summarise(reader, larger, rule, parsers, alone=True)
            if earlier.verdict.kind == latest.verdict.kind:
                yield earlier
                continue
        yield latest


def save_report(text: str, output: Path, *, private: bool) -> None:
    """Like the database, a page that holds the targets is for its owner alone."""
    output.parent.mkdir(parents=True, exist_ok=True)
    mode = 0o600 if private else 0o666
    with open(output, "wb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
        file.write(text.encode())


def _masked(summary: Summary, redactor: Redactor) -> Summary:
    """Of a user's own words, only the domains reach a figure."""

    def masked(counts: Counter[tuple[str, str]]) -> Counter[tuple[str, str]]:
        return Counter(
            (structure, redactor.text(domain)) for structure, domain in counts.elements()
        )

    return attrs.evolve(summary, hits=masked(summary.hits), scored=masked(summary.scored))


def _markdown(
    summaries: Sequence[Summary],
    of_trials: Sequence[Judgement],
    whole: Judgement,
    redactor: Redactor | None,
) -> str:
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
    parts = [markdown.heading(whole)]
    if of_trials:
        parts.append(markdown.body(combine(of_trials), safe))
    if lines:
        parts.append(page("markdown", [], lines, [*notes, *map(safe, whole.unused)]))
    return "\n".join(parts)
