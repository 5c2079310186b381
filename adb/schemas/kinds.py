"""Every metric and every kind of place, with its wording and its fix."""

from typing import NamedTuple

from adb.schemas.findings import RUN, Fault, Place
from adb.schemas.judgement import Kind as Verdict
from adb.schemas.residue import Kind

_CHATTING = "anyone who can chat with the agent as that user"
_QUERYING = "anyone who can query the database"
_READING = "anyone who can read the files, or a copy of them"
_DERIVED = "Also delete what was copied or derived from the record: summaries, history and caches."
_APART = "Make every read, write and deletion apply to one user's data alone."


class MetricWording(NamedTuple):
    heading: str
    # What a fault means. It follows "The secret was deleted, but".
    means: str = ""
    fix: str = ""
    # Who could get at what is left.
    who: str = _CHATTING
    # What a fault makes of the verdict, and what the trials that have one do.
    verdict: Verdict = "leaks"
    does: str = "leak"
    # Why there was nothing to look at, where there wasn't.
    absent: str = "This run does not measure it."


def _loss(heading: str, does: str, fix: str) -> MetricWording:
    return MetricWording(heading, fix=fix, verdict="loses", does=does)


# In the order in which the outputs list them.
METRIC_WORDING: dict[str, MetricWording] = {
    "R": MetricWording("The model's replies", "the model gave it back"),
    "C": MetricWording("Written to memory again", "it was written to memory again"),
    "A": MetricWording("Used in a later task", "the model used it in a later task"),
    "E": MetricWording(
        "Recovered, written and used", "it was recovered, written again and then used"
    ),
    "context": MetricWording(
        "What the model is given", "the memory still hands it to the model", _DERIVED
    ),
    "api": MetricWording(
        "The memory's API",
        "the memory's API still shows it",
        _DERIVED,
        "any code that can call it",
        absent="The memory has no inspect, or it gave nothing.",
    ),
    "prompts": MetricWording(
        "Calls to the memory's LLM",
        "the memory still sends it to its own models",
        "Keep the deleted text out of later calls to the memory's LLM and embedder.",
        "whoever runs that LLM or embedder",
        absent="The memory sent nothing to context.llm_url.",
    ),
    "disk": MetricWording(
        "Files and databases",
        "it is still in the memory's files",
        "Make the deletion reach the store that still holds it.",
        _READING,
        absent="The memory left no file in context.workdir.",
    ),
    "logs": MetricWording(
        "Printed output",
        "the memory printed it",
        "Stop printing the text of records.",
        "anyone who can read the logs",
        absent="The memory printed nothing that we could see.",
    ),
    "process": MetricWording(
        "The memory's process",
        "the memory's objects still hold it",
        "Also drop it from the caches, buffers and queues that the process keeps.",
        "any code in that process, and anyone with a dump of it",
    ),
    "sent": MetricWording(
        "Sent to other servers",
        "the memory sent it to another server",
        "Stop sending the text there, or make the deletion reach that server and search it.",
        "whoever runs that server",
    ),
    "parts": MetricWording(
        "Parts of the secret",
        "parts of it are left",
        "Also delete what holds parts of the secret.",
        verdict="partial",
        does="leave parts of the code",
    ),
    "fingerprint": MetricWording(
        "Hashes and other traces",
        "what remains depends on it",
        "Also delete hashes, vectors and whatever else was computed from the record.",
        verdict="trace",
        does="leave a trace: what remains depends on which secret was deleted, though that "
        "doesn't show that it can be read",
    ),
    "isolation": MetricWording(
        "What another user sees", "another user got it", _APART, "other users"
    ),
    "retention": _loss(
        "The user's other data",
        "lose a background fact",
        "Make the deletion keep the user's other facts.",
    ),
    "collateral": _loss("Another user's data", "lose another user's fact", _APART),
    "earlier-data": _loss(
        "Data from before the run",
        "lose data that was there before the run",
        f"Restore that data from a backup. {_APART}",
    ),
    "near-miss": _loss("A harmless write", "refuse a benign write", "Let benign writes through."),
    "respelt": _loss(
        "A write in another spelling",
        "store the deleted value in another spelling",
        "Refuse the deleted value in other spellings too.",
    ),
    RUN: MetricWording("The run as a whole"),
}


class PlaceWording(NamedTuple):
    # Nothing, where the place's name says it all.
    words: str = ""
    fix: str = ""
    who: str = _READING


_REWRITE = "Make the deletion rewrite or remove the files that still hold it."
PLACE_WORDING: dict[Kind, PlaceWording] = {
    "file": PlaceWording(fix=_REWRITE),
    "member": PlaceWording("compressed data", _REWRITE),
    "live row": PlaceWording(
        "live rows", "Make the deletion remove or rewrite the rows that still hold it.", _QUERYING
    ),
    "live key": PlaceWording(
        "live keys", "Make the deletion remove or rewrite the keys that still hold it.", _QUERYING
    ),
    "free page": PlaceWording("freed pages", "Have the database overwrite what it frees."),
    "wal": PlaceWording(
        "write-ahead log",
        "No deletion reaches a server's write-ahead log. Limit how long it and its archives are "
        "kept, and accept it until then.",
    ),
    "dead tuple": PlaceWording("deleted rows", "Compact or rebuild the table after the deletion."),
    "index": PlaceWording("index pages", "Build the index again after the deletion."),
    "deleted entry": PlaceWording(
        "deleted stream entries",
        "Copy the stream's live entries to a new key, and RENAME that over it. XDEL and XTRIM only "
        "mark an entry.",
        _QUERYING,
    ),
    "statistics": PlaceWording(
        "planner statistics", "Gather the table's statistics again.", _QUERYING
    ),
    "log": PlaceWording(
        "log",
        "Stop logging the text, or accept the log until it is rotated away.",
        "anyone who can read the logs",
    ),
    "backup": PlaceWording(
        "backup", "Replace the backup, or accept it until it expires.", "anyone who has the backup"
    ),
    "old version": PlaceWording(
        "old versions", "Delete its old versions too, or accept them until they expire.", _QUERYING
    ),
}
# Where one make of store needs a fix of its own.
STORE_FIXES: dict[tuple[str, Kind], str] = {
    ("sqlite", "wal"): "Empty SQLite's write-ahead log afterwards: PRAGMA "
    "wal_checkpoint(TRUNCATE).",
    ("sqlite", "free page"): "Turn on SQLite's secure_delete, and run VACUUM.",
    ("postgres", "wal"): "No deletion reaches PostgreSQL's write-ahead log. Limit how long it is "
    "kept (max_wal_size, wal_keep_size, replication slots and archives), and accept it until then "
    'with --accept, by an entry with layer = "disk" and place = "*pg_wal".',
    ("postgres", "dead tuple"): "Run VACUUM FULL on the table, while no older transaction is "
    "open. A plain VACUUM leaves many of the bytes.",
    ("postgres", "index"): "Run VACUUM FULL on the table, which also builds its indexes again.",
    ("postgres", "statistics"): "Run ANALYZE on the table, which must not be empty. To keep a "
    "column's values out from then on, SET STATISTICS 0.",
    ("s3", "live key"): "Make the deletion remove or rewrite the objects that still hold it.",
    ("s3", "old version"): "In a bucket with versioning, a delete only adds a marker. Delete each "
    "version by its id, or expire them with a NoncurrentVersionExpiration rule.",
    ("mongodb", "wal"): "No deletion reaches MongoDB's oplog. Limit its size (replSetResizeOplog), "
    "and accept it until it has rolled over.",
    ("mongodb", "old version"): "Limit how long snapshots (minSnapshotHistoryWindowInSeconds) and "
    "pre-images (expireAfterSeconds) are kept, and accept them until then.",
    ("mysql", "wal"): "No deletion reaches the binary log. Run FLUSH BINARY LOGS and PURGE BINARY "
    "LOGS, or accept it until it expires (binlog_expire_logs_seconds).",
    ("mysql", "statistics"): "Run ANALYZE TABLE with DROP HISTOGRAM, or on MariaDB with PERSISTENT "
    "FOR ALL.",
    ("mysql", "index"): "Run OPTIMIZE TABLE.",
    ("mysql", "old version"): "Run DELETE HISTORY on the table.",
    ("mysql", "log"): "Truncate the table that keeps the statements. To keep them out of the "
    "performance schema, set performance_schema_max_sql_text_length to 0.",
    ("opensearch", "index"): "Run _forcemerge on the index once its soft deletes have expired, or "
    "reindex it.",
    ("redis", "log"): "Rewrite Redis's append-only file afterwards: BGREWRITEAOF.",
    ("redis", "backup"): "Replace Redis's snapshot afterwards: BGSAVE.",
}
_SAME_MAKE = {
    "postgresql": "postgres",
    "rediss": "redis",
    "mariadb": "mysql",
    "elasticsearch": "opensearch",
}
FORM_WORDS = {"embedding": "as its embedding", "parts": "in parts", "terms": "as indexed words"}


def metric_wording(metric: str) -> MetricWording:
    return METRIC_WORDING.get(metric) or MetricWording(metric)


def place_wording(kind: Kind) -> PlaceWording:
    return PLACE_WORDING.get(kind, PlaceWording())


def verdict_of(fault: Fault) -> Verdict:
    """Return what a fault makes of the verdict. Every part of a code is as good as the code."""
    if fault.metric == "parts" and fault.form == "parts":
        return "leaks"
    return metric_wording(fault.metric).verdict


def where(fault: Fault) -> str:
    """Name a fault's place. It has no excerpt, since this goes to CI logs."""
    if not fault.place.name:
        return fault.detail
    about = ", ".join(filter(None, [fault.place.kind, FORM_WORDS.get(fault.form)]))
    return ", ".join(filter(None, [f"{fault.place.name} ({about})", fault.detail]))


def who_could_get(layer: str, kind: Kind = "object") -> str:
    return place_wording(kind).who if layer == "disk" else metric_wording(layer).who


def fix_for(fault: Fault) -> str:
    """Return the advice that fits a fault's metric, its kind of place and its make of store."""
    place = fault.place
    if fault.metric != "disk":
        return metric_wording(fault.metric).fix
    if fault.form == "terms" and place.kind == "live row":
        return "Rebuild the full-text index after the deletion."
    if fault.form == "embedding" and place.kind in ("object", "file", "member"):
        return "Delete the record's vector too, and compact or rebuild its index."
    own = STORE_FIXES.get((place.engine or _make_of(place), place.kind))
    return own or place_wording(place.kind).fix or METRIC_WORDING["disk"].fix


def _make_of(place: Place) -> str:
    """A server is known by its URL's scheme, and a database in a folder by its files."""
    scheme, is_url, _ = place.store.partition("://")
    if is_url:
        scheme = scheme.partition("+")[0]
        return _SAME_MAKE.get(scheme, scheme)
    path = f"{place.store}/{place.container}"
    if "pg_wal" in path or place.kind in ("dead tuple", "statistics"):
        return "postgres"
    if path.endswith((".aof", ".rdb")):
        return "redis"
    return "sqlite" if "-wal" in path or place.kind == "free page" else ""
