"""`--accept FILE`: remnants that are known, and don't fail a check until their date."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, get_args

from msgspec.structs import replace

from adb.errors import InputError, at, check_name
from adb.schemas.residue import LAYERS, MORE_PLACES, Fingerprint, Kind, Residue
from adb.store.reader import Answered
from adb.store.table_import import import_table
from adb.toml_files import keys_of, our_spelling, read_toml

_REQUIRED, _OPTIONAL = ("layer", "place", "reason", "expires"), ("kind",)
MAX_ENTRIES = 1000


class Entry(NamedTuple):
    name: str
    layer: str
    # A shell pattern, for the whole of a place and in any letter case.
    place: str
    reason: str
    # The last day on which it holds, in UTC.
    expires: date
    kind: str = ""

    @property
    def expired(self) -> bool:
        return self.expires < datetime.now(UTC).date()

    def covers(self, layer: str, place: str, kind: str) -> bool:
        if layer != self.layer or self.kind not in ("", kind):
            return False
        if place == MORE_PLACES:
            return self.place == "*"
        return fnmatchcase(place.lower(), self.place.lower().replace("[", "[[]"))


class Accepted(NamedTuple):
    entry: Entry
    place: str
    # Of a hit. For a place with none, what else is accepted of it.
    kind: str


class Accepting:
    """It takes what is accepted out of episodes, and remembers it."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = [each for each in entries if not each.expired]
        self.accepted: dict[Accepted, None] = {}

    def accepts(self, layer: str, place: str, kind: str) -> bool:
        entries = [each for each in self._entries if each.covers(layer, place, kind)]
        self.accepted |= {Accepted(each, place, kind): None for each in entries}
        return bool(entries)

    def episode(self, episode: Answered) -> Answered:
        if not (self._entries and episode.residue):
            return episode
        test = episode.fingerprint and self._fingerprint(episode.fingerprint)
        return replace(episode, residue=self._residue(episode.residue), fingerprint=test)

    def _residue(self, residue: Residue) -> Residue:
        hits = (
            hit
            for hit in residue.hits
            if hit.moment == "control"
            or hit.form == "foreign"
            or not self.accepts(hit.layer, hit.place, hit.kind)
        )
        parts = (p for p in residue.parts if not self.accepts(p.layer, p.place, "parts"))
        unsearched = (
            u for u in residue.unsearched if not self.accepts(u.layer, u.place, "not searched")
        )
        return replace(residue, hits=tuple(hits), parts=tuple(parts), unsearched=tuple(unsearched))

    def _fingerprint(self, test: Fingerprint) -> Fingerprint:
        """What an accepted place holds is bound to depend on the secret."""
        places = (each.partition(": ") for each in test.places)
        left = tuple(
            f"{layer}: {place}"
            for layer, _, place in places
            if not self.accepts(layer, place, "fingerprint")
        )
        return Fingerprint(test.worlds) if test.places and not left else replace(test, places=left)


def unused(entries: Sequence[Entry], used: Collection[Entry]) -> Iterator[str]:
    for entry in (each for each in entries if each not in used):
        why = f"expired on {entry.expires}, and accepts nothing" if entry.expired else "is unused"
        yield f"{entry.name} ({entry.layer}, {entry.place}) {why}."


def read_entries(path: Path) -> list[Entry]:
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
    return entries


def _entry(name: str, row: Mapping[str, object]) -> Entry:
    if not all(isinstance(each, str | date | int) for each in row.values()):
        raise InputError("Each of its values must be one text or date, and no list.")
    cells = {key: " ".join(str(row.get(key, "")).split()) for key in _REQUIRED + _OPTIONAL}
    for key in (each for each in _REQUIRED if not cells[each]):
        raise InputError(f"It has no {key}. Each entry needs {', '.join(_REQUIRED)}.")
    check_name("layer", layer := our_spelling(cells["layer"], LAYERS), LAYERS)
    if kind := our_spelling(cells["kind"], get_args(Kind)):
        check_name("kind", kind, get_args(Kind))
    return Entry(name, layer, cells["place"], cells["reason"], _day(cells["expires"]), kind)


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
