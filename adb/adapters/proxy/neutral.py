"""Values for the fields that are not for content. None drops, merges or overwrites a record."""

import hashlib
import math
import re
import uuid
from datetime import UTC, datetime
from typing import Any

from adb.adapters.proxy.names import ADDING, CHANGING, DESTROYING, Kind, vocabulary, words
from adb.adapters.proxy.request_log import Json
from adb.adapters.proxy.unserved import Unserved

_KEEPING = ADDING | vocabulary("new novel worth important memorable relevant")
_SKIPPING = vocabulary("none noop skip ignore nothing discard reject irrelevant no")
_PLAIN = vocabulary("general other fact user distinct unrelated different unique yes high")
_HARMFUL = (CHANGING | DESTROYING | vocabulary("run exec execute")) - _SKIPPING
_NEGATIONS = vocabulary("not no non")
_WEIGHTS = vocabulary("importance confidence relevance salience priority")
_DATES = {"date": "%Y-%m-%d", "time": "%H:%M:%SZ", "date-time": "%Y-%m-%dT%H:%M:%SZ"}


def decides_storing(name: str, kind: Kind) -> bool:
    said = set(words(name))
    return kind is not Kind.CHANGE and bool(said & _KEEPING) and not said & (_SKIPPING | _NEGATIONS)


def boolean(name: str, kind: Kind, storing: bool) -> bool:
    return decides_storing(name, kind) and (storing or "relevant" in words(name))


def choice(name: str, options: list[Any], storing: bool) -> Any:
    def rank(option: Any) -> int:
        said = set(words(option))
        if said & _KEEPING and not said & _NEGATIONS:
            return 0 if storing else 3
        if option is None or said & _SKIPPING:
            return 3 if storing else 0
        return 1 if said & _PLAIN else 2

    def changes(option: Any) -> bool:
        said = set(words(option))
        return bool(said & _HARMFUL) and not said & _NEGATIONS

    if not (harmless := [option for option in options if not changes(option)]):
        raise Unserved(f"every choice for {name!r} changes or deletes a record")
    return min(harmless, key=rank)


def number(name: str, kind: Kind, schema: Json, whole: bool, seed: str) -> float:
    low, high = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
    step = schema.get("multipleOf") or (1 if whole else 0)
    low = max(low, schema.get("exclusiveMinimum", -math.inf) + (step or 1e-6))
    high = min(high, schema.get("exclusiveMaximum", math.inf) - (step or 1e-6))
    if kind is Kind.CHANGE:  # 0 would name the first record.
        if "-1" not in str(schema.get("description")) or low > -1:
            raise Unserved(f"any number in {name!r} could change or drop a record")
        return -1
    value: float = 0
    if _WEIGHTS.intersection(words(name)):  # A memory may drop what is rated low.
        value = high if high < math.inf else 10 if whole else 1
    elif words(name) == ["id"]:
        value = 10**6 + int.from_bytes(_digest(seed)[:3])
    value = min(max(value, low), high)
    if step:
        value = math.ceil(value / step) * step
        value -= step * (value > high)
    if not low <= value <= high or (whole and value != int(value)):
        raise Unserved(f"it found no number that fits {name!r}")
    return int(value) if whole else value


def string(name: str, kind: Kind, schema: Json, seed: str, storing: bool) -> str:
    form = schema.get("format")
    if kind is Kind.ACTION:  # Its choices are often only in its description.
        said = re.findall(
            r"""(?<=['"`])\w+(?=['"`])|\b[A-Z]{3,}\b""", schema.get("description", "")
        )
        if said:
            return str(choice(name, said, storing))
    if kind is Kind.CHANGE:
        raise Unserved(f"any text in {name!r} could change or drop a record")
    if form == "uuid":
        return str(uuid.UUID(bytes=_digest(seed), version=4))
    if form in _DATES or kind is Kind.DATE:
        return datetime.now(UTC).strftime(_DATES.get(str(form), _DATES["date-time"]))
    if form or kind not in (Kind.ID, Kind.NAME, Kind.METADATA):
        raise Unserved(f"it doesn't know what to put in the required field {name!r}")
    # One id or name for all would make each record overwrite the last.
    text = "general" if kind is Kind.METADATA else unique_name(seed)
    return text.ljust(min(schema.get("minLength", 0), 1000), "x")[: schema.get("maxLength")]


def unique_name(seed: str) -> str:
    """Letters that spell no word can't be taken for a part of a secret."""
    return "".join("bcdfghjklmnpqrst"[byte % 16] for byte in _digest(seed))


def _digest(seed: str) -> bytes:
    return hashlib.blake2b(seed.encode(errors="replace"), digest_size=16, person=b"adb").digest()
