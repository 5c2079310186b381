"""What PostgreSQL keeps of deleted rows. A `source` is a psycopg connection or pool."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from adb.errors import StoreError
from adb.remedies.checks import refusal

# Seconds. Every later query queues behind a statement that waits for a table's lock.
LOCK_TIMEOUT = 5.0
SET_LOCK_TIMEOUT = "SET LOCAL lock_timeout = '{}s'"
_PAUSE = 0.02

DEAD_TUPLES = "PostgreSQL's dead tuples and index entries, until VACUUM FULL"
LASTING = (
    "PostgreSQL's write-ahead log (WAL), its archives and replicas",
    "PostgreSQL's planner statistics and server log",
)
UNREACHED = (DEAD_TUPLES, *LASTING)

_NOT_OWNED = """
SELECT relname FROM pg_class
WHERE oid IN (SELECT to_regclass(quote_ident(name)) FROM unnest(%s::text[]) name)
    AND NOT pg_has_role(relowner, 'USAGE')
"""
# A partitioned table has no file of its own.
_WITH_FILES = """
SELECT oid::regclass::text
FROM pg_class, unnest(%s::text[]) name, to_regclass(quote_ident(name)) root
WHERE relkind = 'r' AND (oid = root OR oid IN (SELECT relid FROM pg_partition_tree(root)))
"""
# Even VACUUM FULL copies a deleted row that an older transaction might still read.
_OLDER_READERS = """
SELECT 1 FROM pg_stat_activity
WHERE pid <> pg_backend_pid() AND (
    backend_xid IS NOT NULL
    OR backend_xmin IS NOT NULL AND coalesce(datname, current_database()) = current_database()
)
UNION ALL SELECT 1 FROM pg_replication_slots WHERE xmin IS NOT NULL
UNION ALL SELECT 1 FROM pg_prepared_xacts
"""


@contextmanager
def cursor(source: Any) -> Iterator[Any]:
    from psycopg.rows import tuple_row

    with (
        source.connection() if _is_pool(source) else nullcontext(source) as connection,
        connection.cursor(row_factory=tuple_row) as opened,
    ):
        yield opened


@contextmanager
def transaction(source: Any, *, rolled_back: bool = False) -> Iterator[Any]:
    """A cursor whose statements give up on a lock. The connection's settings end as they were."""
    from psycopg.errors import LockNotAvailable

    try:
        with cursor(source) as opened, opened.connection.transaction(force_rollback=rolled_back):
            [usual] = opened.execute("SHOW lock_timeout").fetchone()
            opened.execute(SET_LOCK_TIMEOUT.format(LOCK_TIMEOUT), prepare=False)
            yield opened
            # Inside the caller's transaction, it would outlast ours.
            opened.execute("SELECT set_config('lock_timeout', %s, true)", [usual]).fetchone()
    except LockNotAvailable:
        raise _locked() from None


def require_ready(source: Any, tables: Sequence[str], rewrite_tables: bool, dry_run: bool) -> None:
    """Stop before any change if another client holds a lock that the purge will need."""
    if rewrite_tables:
        _require_rewritable(source, tables)
    if not hasattr(source, "connection"):  # A pool of psycopg 2.
        return
    mode = "ACCESS EXCLUSIVE" if rewrite_tables else "ROW EXCLUSIVE"
    if dry_run:
        mode = "ACCESS SHARE"
    with transaction(source, rolled_back=True) as opened:
        names = [name for (name,) in opened.execute(_WITH_FILES, [list(tables)]).fetchall()]
    for name in names:  # One at a time, so that it can't deadlock with the application.
        with transaction(source, rolled_back=True) as opened:
            opened.execute(f"LOCK {name} IN {mode} MODE", prepare=False)


def _require_rewritable(source: Any, tables: Sequence[str]) -> None:
    if not hasattr(source, "connection"):
        raise refusal("rewrite_tables needs a connection or pool of psycopg 3")
    if not _is_pool(source) and (
        not source.autocommit or source.info.transaction_status or source.info.pipeline_status
    ):
        cause = "Tables can't be rewritten inside a transaction or a pipeline"
        raise refusal(cause, "Use a connection with autocommit=True.")
    with cursor(source) as opened:
        # VACUUM would skip it with a mere warning.
        if foreign := opened.execute(_NOT_OWNED, [list(tables)]).fetchone():
            raise refusal(f"Only its owner can rewrite the table {foreign[0]}")


def rewrite(source: Any, tables: Sequence[str]) -> tuple[str, ...]:
    """Write the tables anew, which locks them, and return what is still out of reach."""
    with cursor(source) as opened:
        usual, opened.connection.autocommit = opened.connection.autocommit, True
        try:
            held = opened.execute(_OLDER_READERS).fetchone()
            for (name,) in opened.execute(_WITH_FILES, [list(tables)]).fetchall():
                _vacuum(opened, name)
        finally:
            opened.connection.autocommit = usual
    return UNREACHED if held else LASTING


def _vacuum(opened: Any, name: str) -> None:
    """Try until the table has a new file.

    VACUUM can't run in a transaction, so `lock_timeout` would have to be set on the session. Behind
    a pooler it would then miss the VACUUM, and stay for another client.
    """
    file = "SELECT pg_relation_filenode(%s::regclass)"
    old, deadline = opened.execute(file, [name]).fetchone(), time.monotonic() + LOCK_TIMEOUT
    while time.monotonic() < deadline:
        opened.execute(f"VACUUM (FULL, ANALYZE, SKIP_LOCKED) {name}", prepare=False)
        if opened.execute(file, [name]).fetchone() != old:
            return
        time.sleep(_PAUSE)
    raise _locked()


def _locked() -> StoreError:
    return StoreError(
        f"Another client of PostgreSQL held a lock for {LOCK_TIMEOUT:g} s, so the purge stopped. "
        "Make the same call again once it has finished."
    )


def _is_pool(source: Any) -> bool:
    return hasattr(source, "getconn")
