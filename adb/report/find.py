"""What `adb find` prints."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import msgspec

from adb.errors import GATE_FAILED
from adb.report.failures import accept_entries, gap_lines, remarks
from adb.report.formats import page, prose, records
from adb.report.terminal import printable
from adb.schemas.find import PRESENT, FindResult, ValuePlace, ValueResult
from adb.schemas.findings import Fault
from adb.schemas.kinds import fix_for

_MOST_NAMES = 10
_STATUSES = {
    "found": "Found",
    "not found": "Not found",
    "erased": "Erased from every place that held it",
    "unknown": "Not found, but a place that held it could not be searched again",
    "never seen": "Never seen, so not shown to be erased",
}


def format_result(result: FindResult, format: str) -> str:
    values = result.values
    if format == "json":
        whole = {
            "exit_status": result.exit_status,
            "values": values,
            "read": result.read,
            "gaps": result.gaps,
            "notes": summary(result),
        }
        return printable(msgspec.json.format(msgspec.json.encode(whole).decode())) + "\n"
    if format == "csv":
        rows = [row for value in values for row in _rows(value) or [_nowhere(value)]]
        return records(format, rows)
    rows = [row for value in values for row in _rows(value)]
    for row in rows:
        if row["change"] == "found":
            del row["change"]
    notes = summary(result)
    return page(format, [], rows, notes) if rows else prose(format, notes)


def summary(result: FindResult) -> list[str]:
    """Say what was read, what was not, each value's status, the fixes and the verdict."""
    judgement = result.judgement
    said = [
        f"Read {amount_text(each.amount)} in {each.store}: {'; '.join(each.searched)}."
        for each in result.read
        if each.searched
    ]
    said += (f"Gap: {line}" for line in gap_lines(judgement))
    if entries := accept_entries(judgement):
        said += ["To accept a gap, put its entry in the file of --accept:", entries]
    said += remarks(judgement)
    said += _statuses(result)
    held = (each for value in result.values for each in value.places if _counts(each))
    fixes = (fix_for(Fault("disk", "", place=each.place, form=each.forms[0])) for each in held)
    said += (f"Fix: {fix}" for fix in dict.fromkeys(fixes))
    return [*said, _verdict(result)]


def amount_text(amount: Mapping[str, int]) -> str:
    """Return such as `1.2 MB (5,000 rows, 1 file)`."""
    size = amount.get("bytes", 0)
    text = f"{size / 1e6:,.1f} MB" if size >= 100_000 else f"{size:,} bytes"
    units = [
        f"{count:,} {unit.removesuffix('s') if count == 1 else unit}"
        for unit, count in amount.items()
        if unit != "bytes" and count
    ]
    return f"{text} ({', '.join(units)})" if units else text


def _rows(value: ValueResult) -> list[dict[str, object]]:
    return [
        {
            "value": value.text or value.name,
            "change": each.change,
            "store": each.place.store,
            "place": msgspec.structs.replace(each.place, store="").name,
            "kind": each.place.kind,
            "live": "yes" if each.live else "no",
            "form": ", ".join(each.forms),
            "accepted": "yes" if each.accepted else "",
        }
        for each in value.places
    ]


def _nowhere(value: ValueResult) -> dict[str, object]:
    empty = dict.fromkeys(["store", "place", "kind", "live", "form", "accepted"], "")
    return {"value": value.text or value.name, "change": value.status, **empty}


def _counts(held: ValuePlace) -> bool:
    return held.change in PRESENT and not held.accepted


def _statuses(result: FindResult) -> Iterator[str]:
    names: dict[str, list[str]] = defaultdict(list)
    for value in result.values:
        names[value.status].append(value.text or value.name)
    for status, words in _STATUSES.items():
        if own := names.get(status):
            more = f", and {len(own) - _MOST_NAMES:,} more" if len(own) > _MOST_NAMES else ""
            yield f"{words}: {', '.join(own[:_MOST_NAMES])}{more}."
    if "not found" in names:
        yield "To show that a value was erased, search before and after: --record, then --before."
    changes = Counter(each.change for value in result.values for each in value.places)
    if changes and "found" not in changes:
        yield f"Places: {', '.join(f'{count:,} {change}' for change, count in changes.items())}."


def _verdict(result: FindResult) -> str:
    if result.exit_status == GATE_FAILED:
        count = sum(any(map(_counts, value.places)) for value in result.values)
        return f"Failed: found {count:,} of {len(result.values):,} values."
    if not result.passed:
        return "Inconclusive: there are gaps, so the values may still be there."
    if result.judgement.exceptions:
        return "Passed, with the exceptions that were asked for."
    return "Passed: no value was found."
