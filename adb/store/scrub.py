"""A database's rows without its secrets."""

import hmac
import json
import secrets
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from adb.residue.redaction import EXCERPT, Redactor

T = TypeVar("T")

# Our own words, times and random ids. Every other text is searched, so a new field is safe.
_KEPT = frozenset(
    """schema structure world role kind stage template purpose outcome layer moment form measured
    control metric parser finish_reason run_id call_id call_ids started_at asked_at adb_version
    split deletion policy contract activation_contract write prompt_digest code expires skips
    metrics scenario operation engine""".split()  # noqa: SIM905
)
# A digest of a secret could be checked against guesses.
_DIGESTS = frozenset(["digest", "corpus_digest", "plan_digest", "key", "scope", "condition_id"])
# Names that must stay apart, so a code's part in one, such as a number, is left alone.
_NAMES = frozenset(
    """id dossier_id record_id retired_id expired_id source_ids neighbour_ids removed retired
    lineage sufficient model revision server memory options trial secret""".split()  # noqa: SIM905
)


class Scrub:
    def __init__(self, redactor: Redactor) -> None:
        self._text = lru_cache(100_000)(redactor.text)
        self._key = secrets.token_bytes(32)

    def name(self, text: str) -> str:
        return self._text(text, parts=False)

    def record(self, record: T) -> T:
        return msgspec.convert(
            self._value(json.loads(msgspec.json.encode(record)), ""), type(record)
        )

    def row(self, table: str, row: dict[str, Any]) -> dict[str, Any]:
        if table == "_calls":
            request = json.loads(row["request"])
            # A raw body may spell a reply token by token, and an embedding can be inverted.
            row |= {"request": request, "response": None}
            if "messages" not in request and row["reply"]:
                row["reply"]["content"] = None
        scrubbed: dict[str, Any] = self._value(row, "")
        if table == "_calls":
            scrubbed["request"] = json.dumps(scrubbed["request"], ensure_ascii=False)
        if table in ("_calls", "_runs"):
            scrubbed["id"] = row["id"]
        for planned, was in zip(
            scrubbed.get("conditions", ()), row.get("conditions", ()), strict=True
        ):
            planned["id"] = self._value(was["id"], "condition_id")
        return scrubbed

    def _value(self, value: Any, key: str) -> Any:
        if isinstance(value, dict):
            if key == "memories":  # Their names are its keys.
                return {self._value(name, "memory"): each for name, each in value.items()}
            return {
                name: self._value(each, key if key == "options" else name)
                for name, each in value.items()
            }
        if isinstance(value, list):
            return [self._value(each, key) for each in value]
        if not isinstance(value, str) or key in _KEPT:
            return value
        if key == "excerpt":  # It was cut from raw bytes, and may hold a secret in any form.
            return EXCERPT
        if key in _DIGESTS:
            return hmac.new(self._key, value.encode(), "sha256").hexdigest()[: len(value)]
        return self._text(value, parts=key not in _NAMES)
