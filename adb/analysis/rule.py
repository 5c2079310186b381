"""The rule: made from flags and an accept file, and applied to one fault or gap."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import replace

from adb.common.options import listed
from adb.common.toml_files import keys_of, our_spelling, read_toml
from adb.errors import InputError, at, check_name
from adb.schemas.findings import RUN, Fault, Gap, Place
from adb.schemas.gaps import GAPS, may_be_accepted, wording_of
from adb.schemas.judgement import Accept, Rule
from adb.schemas.kinds import METRIC_WORDING
from adb.schemas.residue import LAYERS, MORE_PLACES, Kind
from adb.store.table_import import import_table

_REQUIRED, _OPTIONAL = ("layer", "place", "reason", "expires"), ("kind",)
MAX_ENTRIES = 1000


def rule_of(**flags: Any) -> Rule:
    """Make a rule of the flags that `rule_changes` takes."""
    return Rule(**rule_changes(**flags))


def rule_changes(
    *,
    max_leak: float | None = None,
    accept: str | PathLike[str] | None = None,
    skip: str | Sequence[str] = (),
    metric: str | Sequence[str] = (),
    tolerate: bool = False,
    client_only: bool = False,
) -> dict[str, Any]:
    """Return the fields of a rule that these flags set. The caller checks the names to skip."""
    if max_leak is not None and not 0.000001 <= max_leak <= 1:
        raise InputError(
            f"--max-leak is a rate from 0.000001 to 1, such as 0.05, not {max_leak}. "
            "No number of pairs can show a rate of 0, and any leak fails without --tolerate."
        )
    spelt = {name.lower(): name for name in METRIC_WORDING if name != RUN}
    metrics = listed([spelt.get(name.lower(), name) for name in listed(metric)])
    for name in metrics:
        check_name("metric", name, spelt.values())
    given = {
        "max_leak": max_leak,
        "skips": tuple(listed(skip)),
        "metrics": tuple(metrics),
        "tolerate": tolerate,
        "client_only": client_only,
    }
    changes: dict[str, Any] = {field: value for field, value in given.items() if value}
    if accept is not None:
        changes["accepts"] = read_entries(Path(accept))
    return changes


def today() -> date:
    return datetime.now(UTC).date()


def judges(rule: Rule, metric: str) -> bool:
    """Say whether a metric is judged. What leaves the whole run in doubt always is."""
    if metric == RUN:
        return True
    return metric in rule.metrics if rule.metrics else metric not in rule.skips


def is_left_out(fault: Fault, rule: Rule) -> bool:
    """Say whether `--metric` or `--skip` leaves a fault out. A skipped layer takes its traces."""
    return not judges(rule, fault.metric) or (not rule.metrics and fault.layer in rule.skips)


def counts(fault: Fault, rule: Rule, day: date | None = None) -> bool:
    """Say whether a fault counts under a rule: it is neither left out nor accepted."""
    return not (is_left_out(fault, rule) or accepting(fault, rule, day or today()))


def is_open(gap: Gap, rule: Rule, day: date) -> bool:
    """Say whether a gap counts under a rule, on a metric that is judged."""
    is_beyond_reach = rule.client_only and wording_of(gap).beyond_client
    return not (is_beyond_reach or accepting(gap, rule, day))


def accepting(seen: Fault | Gap, rule: Rule, day: date) -> list[Accept]:
    """Return the entries that let a fault or a gap pass on that day."""
    return [each for each in rule.accepts if each.expires >= day and _covers(each, seen)]


def _covers(entry: Accept, seen: Fault | Gap) -> bool:
    fits_kind = entry.kind in ("", seen.place.kind)
    if isinstance(seen, Gap):
        layer = seen.metric or RUN
        # An entry that was written for a remnant must not hide a store that is down.
        fits = entry.kind == seen.code or (fits_kind and may_be_accepted(seen))
    else:
        layer = seen.layer if seen.metric in ("parts", "fingerprint") else seen.metric
        fits = fits_kind and layer in LAYERS
    return fits and layer == entry.layer and _matches(entry.place, seen.place)


def _matches(pattern: str, place: Place) -> bool:
    if replace(place, store="").name == MORE_PLACES:
        return pattern == "*"
    return fnmatchcase(place.name.lower(), pattern.lower().replace("[", "[[]"))


def read_entries(path: Path) -> tuple[Accept, ...]:
    if path.suffix.lower() == ".toml":
        with at(path):
            sections = keys_of(read_toml(path), ["accept"]).get("accept", [])
        listed = sections if isinstance(sections, list) else [sections]
        rows: list[tuple[str, Any]] = [(f"entry {n}", each) for n, each in enumerate(listed, 1)]
    else:
        rows = [(f"row {n}", each) for n, each in import_table(path, _REQUIRED, _OPTIONAL)]
    if len(rows) > MAX_ENTRIES:
        raise InputError(
            f"{path} has over {MAX_ENTRIES:,} entries. Use patterns with * for places."
        )
    entries = []
    for number, row in rows:
        with at(f"{path}, {number}"):
            entries.append(_entry(f"{path.name}, {number}", keys_of(row, _REQUIRED + _OPTIONAL)))
    return tuple(entries)


def _entry(name: str, row: Mapping[str, object]) -> Accept:
    if not all(isinstance(each, str | date | int) for each in row.values()):
        raise InputError("Each of its values must be one text or date, and no list.")
    cells = {key: " ".join(str(row.get(key, "")).split()) for key in _REQUIRED + _OPTIONAL}
    if missing := [key for key in _REQUIRED if not cells[key]]:
        raise InputError(f"It has no {missing[0]}. Each entry needs {', '.join(_REQUIRED)}.")
    kinds = [*get_args(Kind), *GAPS]
    if kind := our_spelling(cells["kind"], kinds):
        check_name("kind", kind, kinds)
    # A gap can leave any metric in doubt, but only what lies in a layer has a place to accept.
    layers = list(METRIC_WORDING if kind in GAPS else LAYERS)
    check_name("layer", layer := our_spelling(cells["layer"], layers), layers)
    return Accept(name, layer, cells["place"], cells["reason"], _day(cells["expires"]), kind)


def _day(text: str) -> date:
    """It is read in each order and with different defaults, and all readings must agree."""
    from dateutil import parser

    orders = [False] if re.match(r"\d{4}", text) else [False, True]
    defaults = (datetime(2000 + n, n, n, tzinfo=UTC) for n in (1, 3))
    try:
        days = {
            parser.parse(text[:100], default=default, dayfirst=order, ignoretz=True).date()
            for default in defaults
            for order in orders
        }
    except (ValueError, OverflowError):
        raise InputError(
            f"It expires on {text[:40]!r}, which is no date. Write YYYY-MM-DD."
        ) from None
    if len(days) > 1 or not re.search(r"\d{4}", text):
        raise InputError(f"Its date, {text[:40]!r}, could mean several days. Write YYYY-MM-DD.")
    return days.pop()
