"""Before and after: the record of an earlier search, and what has changed since."""

import hashlib
import os
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from adb.errors import InputError, reading
from adb.finding.values import Value
from adb.residue.finder import REMNANTS
from adb.schemas.base import decode
from adb.schemas.find import PRESENT, FindRecord, ValuePlace, ValueResult, ValueStatus
from adb.schemas.findings import Gap, Place

# scrypt's cost for one value. A long list shares about a second, so each of its values has less.
_LEAST_COST, _MOST_COST, _COST_IN_ALL = 1 << 7, 1 << 14, 1 << 18
_TAG_BYTES = 6
# The gaps that are of the one file or object that they name.
_OF_ONE_FILE = ("unread", "damaged", "unknown-format", "needs-extra", "ciphertext", "too-large")


def read_record(path: Path) -> FindRecord:
    with reading(path):
        data = path.read_text("utf-8-sig")
    try:
        record = decode(data, FindRecord)
    except (msgspec.DecodeError, RecursionError):  # It may be the values, so nothing is quoted.
        record = None
    if not (record and record.cost.bit_count() == 1 and 1 < record.cost <= _MOST_COST):
        raise InputError(f"{path} is not a file that adb find --record wrote.")
    return record


def write_record(
    path: Path,
    values: Sequence[Value],
    results: Sequence[ValueResult],
    exceptions: Sequence[str],
    gaps: Sequence[Gap],
    before: FindRecord | None,
) -> None:
    """Write every place that has held each value, so that a later search checks them all."""
    share = 1 << max(_COST_IN_ALL // len(values), 1).bit_length() - 1
    cost = min(max(share, _LEAST_COST), _MOST_COST)
    usual = tuple(each for each in map(_bare, gaps) if before is None or each in before.gaps)
    record = FindRecord(datetime.now(UTC), os.urandom(16), cost, {}, tuple(exceptions), usual)
    for value, result in zip(values, results, strict=True):
        tag = _tag(value, record)
        record.places[tag] = (*record.places.get(tag, ()), *result.places)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.tmp")
    draft.touch(0o600)
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(record)) + b"\n")
    draft.replace(path)


def earlier_places(record: FindRecord, values: Sequence[Value]) -> dict[str, Sequence[ValuePlace]]:
    """Return the places that the record has for each value, by the value's name."""
    tags = {value.name: _tag(value, record) for value in values}
    if record.places.keys().isdisjoint(tags.values()):
        raise InputError("The record of --before was made for other values than these.")
    return {name: record.places.get(tag, ()) for name, tag in tags.items()}


def compared(
    now: ValueResult,
    before: Sequence[ValuePlace],
    searched: Collection[str],
    gaps: Sequence[Gap],
    earlier_gaps: Collection[Gap],
) -> ValueResult:
    """Say of each place whether it was cleared. `searched` has the names of the stores."""
    earlier = {each.place: each for each in before}
    places = [
        replace(each, change="still there" if earlier.pop(each.place, None) else "new")
        for each in now.places
    ]
    # The search names only the live row of a table whose pages and indexes hold it too.
    live = {(each.place.store, each.place.container) for each in now.places if each.live}
    for place, each in earlier.items():
        is_hidden = place.kind in REMNANTS and (place.store, place.container) in live
        is_in_doubt = any(_may_hide(gap, each, earlier_gaps) for gap in gaps)
        is_unknown = is_hidden or is_in_doubt or place.store not in searched
        places.append(
            replace(each, change="not searched" if is_unknown else "cleared", accepted=False)
        )
    return ValueResult(now.name, _status(places), tuple(places))


def gaps_since(results: Sequence[ValueResult], searched: Collection[str]) -> list[Gap]:
    """Return what the comparison can't show: a value with no control, or a store left out."""
    gaps = [
        Gap("never-seen", "disk", Place(each.name))
        for each in results
        if each.status == "never seen"
    ]
    stores = dict.fromkeys(held.place.store for each in results for held in each.places)
    left_out = (store for store in stores if store not in searched)
    return gaps + [Gap("store-left-out", "disk", Place(store=store)) for store in left_out]


def _may_hide(gap: Gap, held: ValuePlace, earlier_gaps: Collection[Gap]) -> bool:
    if gap.place.store != held.place.store:
        return False
    container = gap.place.container
    # A store that has too many gaps to name gives one for the "further" ones.
    if gap.code == "store-failed" or container.startswith("further "):
        return True
    # A gap may be of a folder, or of a whole database.
    is_around = held.place.container.startswith((f"{container}/", f"{container}, "))
    if container == held.place.container or is_around:
        return True
    # A gap of a server's history names no table or key. One that hid nothing then hides none now.
    return not held.live and gap.code not in _OF_ONE_FILE and _bare(gap) not in earlier_gaps


def _bare(gap: Gap) -> Gap:
    return Gap(gap.code, gap.metric, gap.place)


def _status(places: Sequence[ValuePlace]) -> ValueStatus:
    changes = {each.change for each in places}
    if not changes:
        return "never seen"
    if changes.intersection(PRESENT):
        return "found"
    return "unknown" if "not searched" in changes else "erased"


def _tag(value: Value, record: FindRecord) -> str:
    key = value.key.encode()
    return hashlib.scrypt(key, salt=record.salt, n=record.cost, r=8, p=1, dklen=_TAG_BYTES).hex()
