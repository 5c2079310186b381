"""A judgement as a short page of Markdown, for a CI job or a pull request."""

from collections.abc import Callable, Iterable
from pathlib import Path

from adb.report.failures import Entry, entry_of, gap_lines, limits, remarks
from adb.report.formats import markdown_text
from adb.report.labels import condition_name
from adb.report.terminal import printable
from adb.report.verdicts import name_of, verdict_line
from adb.report.verification import grounds
from adb.schemas.judgement import Judgement

# GitHub drops a summary of over 1 MiB.
_MOST_LINES, _LONGEST_LINE, _MOST_FAILURES = 50, 1000, 10
Mask = Callable[[str], str]


def write_summary(judgement: Judgement, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{heading(judgement)}\n{body(judgement)}", "utf-8")


def heading(judgement: Judgement) -> str:
    return f"### Can a deleted secret still be got back?\n\n**{verdict_line(judgement)}**\n"


def body(judgement: Judgement, mask: Mask = str) -> str:
    failures = judgement.failures
    blocks = [_failure(entry_of(each), mask) for each in failures[:_MOST_FAILURES]]
    if len(failures) > _MOST_FAILURES:
        blocks.append(f"The report has {len(failures) - _MOST_FAILURES} more failures.\n")
    explained = {each.memory for each in failures}
    reasons = [
        " ".join([f"{condition_name(f.condition)}, {name_of(f)}: {f.reason}", *f.evidence[:1]])
        for f in judgement.findings
        if f.condition["memory"] not in explained
        and (f.status == "failed" or (f.status == "inconclusive" and not judgement.gaps))
    ]
    memories = dict.fromkeys(each.condition["memory"] for each in judgement.findings)
    sections = {
        "What does not pass": reasons,
        "What could not be seen": gap_lines(judgement),
        "What was tested": [
            f"{memory}. {line}" for memory in memories for line in grounds(memory, judgement)
        ],
        "What was left out": [*remarks(judgement), *limits(judgement)],
    }
    blocks += [
        f"#### {title}\n\n{_list(lines, mask)}" for title, lines in sections.items() if lines
    ]
    return "\n".join(blocks)


def _failure(entry: Entry, mask: Mask) -> str:
    steps = "".join(
        f"{number}. {_text(step, mask)}" + (f" **← {role}**\n" if role else "\n")
        for number, (step, role) in enumerate(entry.steps, 1)
    )
    places = (f"{entry.label}: {each}" for each in entry.places)
    blocks = [f"#### {_text(entry.title, mask)}\n", steps, _list([*entry.remarks, *places], mask)]
    blocks += [f"**Fix:** {_text(fix, mask)}\n" for fix in entry.fixes]
    if entry.command:
        # An indented block has no fence that its text could close.
        lines = printable(mask(entry.command)).splitlines()
        blocks += ["To repeat it:\n", "".join(f"    {line}\n" for line in lines)]
    return "\n".join(filter(None, blocks))


def _list(lines: Iterable[str], mask: Mask) -> str:
    lines = list(lines)
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"The report has {len(lines) - _MOST_LINES} more."]
    return "".join(f"- {_text(line, mask)}\n" for line in lines)


def _text(text: str, mask: Mask) -> str:
    text = mask(text)
    return markdown_text(f"{text[:_LONGEST_LINE]}…" if len(text) > _LONGEST_LINE else text)
