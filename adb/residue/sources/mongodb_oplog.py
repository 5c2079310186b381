"""A replica set's history: its oplog, and the snapshots of its last few minutes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

from adb.residue.decoders import Blob, Unread
from adb.residue.sources.records import chunks, record_blobs

OPLOG = "oplog"
_WINDOW, _USUAL_WINDOW = "minSnapshotHistoryWindowInSeconds", 300
# SnapshotTooOld, SnapshotUnavailable and InvalidOptions, which a server before 5.0 answers.
_NO_SNAPSHOT = (239, 246, 72)
_IDS_AT_ONCE = 200


class Oplog:
    def __init__(self, whole_history: bool) -> None:
        self._whole_history = whole_history
        # The time of the last entry that was read or passed over.
        self._position: Any = None

    def open(self, client: Any) -> None:
        newest = _end(client, -1)
        if not self._whole_history:
            self._position = newest

    def read(self, client: Any, amount: Counter[str]) -> Iterator[Blob | Unread]:
        """Yield what was logged since the last time."""
        newest = _end(client, -1)
        times = {"$lte": newest}
        if self._position:
            times["$gt"] = self._position
            if _end(client, 1) > self._position:
                yield Unread(OPLOG, "replSetResizeOplog", code="history-lost")

        def records() -> Iterator[dict[str, Any]]:
            for entry in client.local["oplog.rs"].find({"ts": times}):
                amount["oplog entries"] += 1
                for each in _operations(entry):
                    yield {each.get("ns", ""): [each.get("o"), each.get("o2")]}

        yield from record_blobs("wal", OPLOG, records())
        self._position = newest

    def snapshots(self, client: Any) -> Iterator[Blob]:
        """Yield each document that was deleted or changed lately, as it was just before that.

        A deletion's entry has only the key, and the insertion's may be long gone.
        """
        from bson import Timestamp
        from pymongo.errors import OperationFailure

        if not self._whole_history:  # Then the oplog has all that matters.
            return
        window = _USUAL_WINDOW
        with suppress(OperationFailure):
            window = client.admin.command({"getParameter": 1, _WINDOW: 1})[_WINDOW]
        newest = _end(client, -1)
        times = {"$gte": Timestamp(max(newest.time - window - 1, 0), 0), "$lte": newest}
        entries = client.local["oplog.rs"].find({"ts": times, "op": {"$in": ["d", "u", "c"]}})
        for _, second in groupby(entries, lambda entry: entry["ts"].time):
            for own in chunks(second, _IDS_AT_ONCE):
                before = Timestamp(own[0]["ts"].time, own[0]["ts"].inc - 1)
                for name, query in _changed(own):
                    yield from _as_it_was(client, name, query, before)


def _end(client: Any, direction: int) -> Any:
    """Return the time of the oldest entry, or with -1 of the newest."""
    return client.local["oplog.rs"].find_one({}, {"ts": 1}, sort=[("$natural", direction)])["ts"]


def _operations(entry: dict[str, Any]) -> list[dict[str, Any]]:
    """A transaction, or a write of many documents, is one entry."""
    inner = entry["o"].get("applyOps") if entry.get("op") == "c" else None
    return list(inner or [entry])


def _changed(entries: list[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each collection's name, with a query for what these entries took from it."""
    keys = defaultdict(list)
    for each in (operation for entry in entries for operation in _operations(entry)):
        if each["op"] == "c" and "drop" in each["o"]:
            yield f"{each['ns'].partition('.')[0]}.{each['o']['drop']}", {}
        elif each["op"] in ("d", "u"):
            keys[each["ns"]].append(each.get("o2", each["o"]).get("_id"))
    for name, own in keys.items():
        yield from ((name, {"_id": {"$in": some}}) for some in chunks(own, _IDS_AT_ONCE))


def _as_it_was(client: Any, name: str, query: dict[str, Any], time: Any) -> Iterator[Blob]:
    from pymongo.errors import OperationFailure

    database, _, collection = name.partition(".")
    if database in ("config", "local") or collection.startswith("system."):
        return
    command = {"find": collection, "filter": query}
    command["readConcern"] = {"level": "snapshot", "atClusterTime": time}
    try:
        with client[database].cursor_command(command) as documents:
            yield from record_blobs("old version", f"collection {name}", documents)
    except OperationFailure as error:
        if error.code not in _NO_SNAPSHOT:
            raise
