"""`--search opensearch://` and `elasticsearch://`: documents, and the terms of deleted ones."""

import re
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from urllib.parse import quote

from adb.residue.decoders import Blob, Unread
from adb.residue.sources.base import WINDOW, SourceContext, SourceError, batched
from adb.residue.sources.census import UNREADABLE, Item
from adb.residue.sources.opensearch_client import Client, RefusedError
from adb.residue.sources.records import may_hold_others, record_blobs, record_items
from adb.residue.sources.server import Server, addresses_of, own_files

_PAGE = 1000
_SCROLL = "5m"
_TERMS_AT_ONCE = 4000
_MOST_PARTITIONS = 256
# How long a refresh may be late.
_GRACE = 5
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
# They hold the server's own users and keys.
_CREDENTIALS = (".security", ".opendistro_security", ".plugins-ml-config", ".geoip_databases")
_ANALYSED = ("text", "match_only_text", "search_as_you_type")
_VECTORS = ("dense_vector", "sparse_vector")
_GONE = "index_not_found_exception"
_READ = "read, monitor and reading the mappings, on every index"
_MONITOR = "the cluster privilege monitor"
_NOT_CONFIGURED = (400, 404, 405, 410)


class _Index(NamedTuple):
    name: str
    mapping: dict[str, Any]
    settings: dict[str, str]
    # Each field's own mapping, by its dotted name.
    fields: dict[str, dict[str, Any]]

    @property
    def place(self) -> str:
        return f"index {self.name}"

    @property
    def path(self) -> str:
        return f"/{quote(self.name, safe='')}"

    def of_type(self, *types: str) -> list[str]:
        return [name for name, field in self.fields.items() if field.get("type") in types]


class OpenSearch(Server):
    default_port = 9200
    known_options = ("ca_certs",)

    def __init__(self, address: str, context: SourceContext) -> None:
        # One server's password must not go to the other.
        is_elastic = address.lower().startswith("elasticsearch")
        self.password_variables = ("ELASTIC_PASSWORD" if is_elastic else "OPENSEARCH_PASSWORD",)
        super().__init__(address, context)
        self._send = Client(self)

    def covers(self, name: str) -> bool:
        patterns = self.scope.split(",")
        return not self.scope or any(fnmatchcase(name, each) for each in patterns)

    def open(self) -> None:
        with closing(self._send):
            version = self._send("GET", "/").get("version", {})
            if "number" not in version:
                raise SourceError("Its answer is not that of a search server.")
        make = "OpenSearch" if version.get("distribution") == "opensearch" else "Elasticsearch"
        self.version = f"{make} {version['number']}"
        self.searched = ["every document", "the keywords of deleted documents"]
        self.addresses = addresses_of(self.host, self.port)

    def read(self, everything: bool) -> Iterator[Blob | Unread]:
        with closing(self._send):
            for name in self._names():
                if isinstance(name, Unread):
                    yield name
                    continue
                try:
                    yield from self._read(self._index(name))
                except RefusedError as error:
                    yield from _gaps(f"index {name}", error, _READ)
            try:
                yield from self._snapshots()
            except RefusedError as error:
                if error.status not in _NOT_CONFIGURED:
                    yield from _gaps("snapshots", error, "listing repositories and snapshots")
        yield own_files("they are compressed in Lucene's own format")

    def items(self) -> Iterator[Item]:
        with closing(self._send):
            for name in self._names():
                if isinstance(name, Unread):
                    if name.code == "needs-permission" and not self.scope:
                        yield Item(name.place, UNREADABLE, b"")
                # A data stream's indices start with a dot too.
                elif may_hold_others(name) and not re.match(r"\.(?!ds-)|top_queries-", name):
                    try:
                        index = self._index(name)
                        if not self._shows_all(index):
                            yield Item(index.place, UNREADABLE, b"")
                        keyed = ((each["_id"], each) for each in self._documents(index))
                        yield from record_items(index.place, "documents", keyed)
                    except RefusedError as error:
                        if list(_gaps(name, error, _READ)):
                            yield Item(f"index {name}", UNREADABLE, b"")

    def _names(self) -> Iterator[str | Unread]:
        """Yield the name of each index to search, or what is left out."""
        try:
            # Every other list has only the indices that the user may read.
            only = "metadata.indices.*.state"
            state = self._send("GET", "/_cluster/state/metadata", filter_path=only)
            names = list(state.get("metadata", {}).get("indices", ()))
        except RefusedError as error:
            if error.status not in (403, *_NOT_CONFIGURED):
                raise
            yield Unread("other indices", _MONITOR, code="needs-permission")
            listed = self._send("GET", "/_resolve/index/*", expand_wildcards="all")
            names = [each["name"] for each in listed["indices"]]
        for name in sorted(each for each in names if not each.startswith(_CREDENTIALS)):
            if self.covers(name):
                yield name
            elif not self.is_left_to_another(name):
                yield self.left_out(f"index {name}")

    def _index(self, name: str) -> _Index:
        found = self._send("GET", f"/{quote(name, safe='')}", flat_settings="true")[name]
        mapping = found["mappings"]
        return _Index(name, mapping, found["settings"], dict(_fields(mapping)))

    def _read(self, index: _Index) -> Iterator[Blob | Unread]:
        definition = {"in its name or mapping": [index.name, index.mapping]}
        yield from record_blobs("live row", index.place, [definition])
        if not self._shows_all(index):
            why = "a search doesn't show all its documents, until it is refreshed or to this user"
            yield Unread(index.place, why)
        source = index.mapping.get("_source", {})
        is_off = source.get("enabled") is False or source.get("mode") == "disabled"
        if is_off or source.get("includes") or source.get("excludes"):
            yield Unread(index.place, "its mapping keeps fields out of _source", part="_source")
        yield from record_blobs("live row", index.place, self._documents(index))
        copies = self._copies(index)
        if any(each["search"].get("point_in_time_current") for each in copies):
            why = "it keeps deleted documents until it is closed"
            yield Unread(index.place, why, part="an open point in time")
        if any(each["docs"]["deleted"] for each in copies):
            for field in index.of_type("keyword"):
                if index.fields[field].get("doc_values", True):
                    yield from self._deleted_keywords(index, field)
            if index.of_type(*_ANALYSED):
                merge = f"POST {index.path}/_forcemerge"
                yield Unread(index.place, merge, code="deleted-words", part="deleted words")

    def _shows_all(self, index: _Index) -> bool:
        """Wait for the server's own refresh. To ask for one would hide what was only just deleted.

        The counts differ too where a role hides some documents.
        """
        interval = re.fullmatch(r"(\d+)(\w+)", index.settings.get("index.refresh_interval", "1s"))
        wait = int(interval[1]) * _SECONDS.get(interval[2], 0) + _GRACE if interval else 0
        deadline = time.monotonic() + (wait if wait <= self.context.timeout else 0)
        first = before = self._copies(index)
        while True:
            # This also wakes a shard that has stopped refreshing because nobody searched it.
            shown = _whole(self._send("GET", f"{index.path}/_count"))["count"]
            now = self._copies(index)
            is_fresh = all(map(_has_refreshed, first, before, now))
            # Each nested object counts as a document of its own.
            if is_fresh and (index.of_type("nested") or shown >= min(_size(before), _size(now))):
                return True
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.1)
            before = now

    def _copies(self, index: _Index) -> list[Any]:
        """Return the statistics of each copy of each shard, in a steady order."""
        path = f"{index.path}/_stats/docs,store,segments,refresh,search"
        indices = self._send("GET", path, level="shards")["indices"]
        shards = indices.get(index.name, {}).get("shards", {})
        return [
            copy
            for number in sorted(shards)
            for copy in sorted(shards[number], key=lambda each: each["routing"]["node"])
        ]

    def _documents(self, index: _Index) -> Iterator[dict[str, Any]]:
        copies = self._copies(index)
        stored = sum(each["store"]["size_in_bytes"] for each in copies)
        count = sum(each["docs"]["count"] for each in copies)
        most = min(_PAGE, int(index.settings.get("index.max_result_window", _PAGE)))
        size = max(1, min(most, 4 * WINDOW * (count + 1) // (stored + 1)))
        body = {"size": size, "sort": ["_doc"], "_source": True}
        if stored_fields := [name for name, field in index.fields.items() if field.get("store")]:
            body["stored_fields"] = stored_fields
        # From 9.2, Elasticsearch leaves them out of _source.
        if vectors := index.of_type(*_VECTORS):
            body["fields"] = vectors
        page = self._send("POST", f"{index.path}/_search", body, scroll=_SCROLL)
        try:
            while hits := _whole(page)["hits"]["hits"]:
                self.amount["documents"] += len(hits)
                for hit in hits:
                    own = {"_id": hit["_id"], "_routing": hit.get("_routing")}
                    yield hit.get("fields", {}) | hit.get("_source", {}) | own
                onward = {"scroll": _SCROLL, "scroll_id": page["_scroll_id"]}
                page = self._send("POST", "/_search/scroll", onward)
        finally:
            with suppress(SourceError, KeyError):  # It holds deleted documents until it ends.
                self._send("DELETE", "/_search/scroll", {"scroll_id": [page["_scroll_id"]]})

    def _deleted_keywords(self, index: _Index, field: str) -> Iterator[Blob | Unread]:
        """A term that no live document has is listed with a count of 0, until a merge drops it."""
        terms: dict[str, Any] = {"field": field, "min_doc_count": 0, "order": {"_count": "asc"}}
        terms |= {"size": _TERMS_AT_ONCE, "shard_size": 2 * _TERMS_AT_ONCE}
        waiting = [(0, 1)]
        while waiting:
            number, partitions = waiting.pop()
            terms["include"] = {"partition": number, "num_partitions": partitions}
            body = {"size": 0, "aggs": {"terms": {"terms": terms}}}
            reply = self._send("POST", f"{index.path}/_search", body, request_cache="false")
            buckets = _whole(reply)["aggregations"]["terms"]["buckets"]
            deleted = [each["key"] for each in buckets if not each["doc_count"]]
            yield from batched("index", index.place, field, map(str.encode, deleted))
            if len(deleted) < _TERMS_AT_ONCE:
                continue
            if partitions >= _MOST_PARTITIONS:
                why = "it has too many deleted terms to list"
                yield Unread(index.place, why, part=field)
                return
            # A term's partition is its hash modulo their number, so these two make up this one.
            waiting += [(number, 2 * partitions), (number + partitions, 2 * partitions)]

    def _snapshots(self) -> Iterator[Unread]:
        for name in self._send("GET", "/_snapshot"):
            path = f"/_snapshot/{quote(name, safe='')}/_all"
            if self._send("GET", path, verbose="false")["snapshots"]:
                yield Unread(f"snapshot repository {name}", "", code="needs-restore")


def _fields(mapping: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for name, field in (mapping.get("properties", {}) | mapping.get("fields", {})).items():
        yield prefix + name, field
        yield from _fields(field, f"{prefix}{name}.")


def _size(copies: list[Any]) -> int:
    return sum(each["docs"]["count"] for each in copies if each["routing"]["primary"])


def _has_refreshed(*samples: Any) -> bool:
    """Return whether a shard's searches show all that it held at the first of three looks."""
    first, before, now = (each["refresh"]["external_total"] for each in samples)
    is_buffering = any(each["segments"]["index_writer_memory_in_bytes"] for each in samples[1:])
    # Where writes never pause, it takes two refreshes, since one may have been under way.
    return bool((before == now and not is_buffering) or now >= first + 2)


def _whole(reply: Any) -> Any:
    """The server answers a search with what it has, though some shards gave nothing."""
    if reply.get("timed_out"):
        raise SourceError("A search ran out of time.")
    # One that has no node is not counted as failed.
    if reply["_shards"]["failed"] or reply["_shards"]["successful"] < reply["_shards"]["total"]:
        raise SourceError("Some of its shards failed, or are not available.")
    return reply


def _gaps(place: str, error: RefusedError, permission: str) -> Iterator[Unread]:
    """Yield the gap that an error leaves, if any. One that is not about this place is raised."""
    if error.type == "index_closed_exception":
        yield Unread(place, "it is closed")
    elif error.type == "cluster_block_exception":
        yield Unread(place, "a block keeps it from being read")
    elif error.status == 403:
        yield Unread(place, permission, code="needs-permission")
    elif error.type != _GONE:
        raise error
