"""What PostgreSQL keeps of deleted rows. A `source` is a psycopg connection or pool."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from adb.remedies.checks import refusal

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


def require_rewritable(source: Any, tables: Sequence[str]) -> None:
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
    from psycopg import sql

    with cursor(source) as opened:
        usual, opened.connection.autocommit = opened.connection.autocommit, True
        try:
            held = opened.execute(_OLDER_READERS).fetchone()
            for table in tables:
                if opened.execute("SELECT to_regclass(quote_ident(%s))", [table]).fetchone()[0]:
                    statement = sql.SQL("VACUUM (FULL, ANALYZE) {}").format(sql.Identifier(table))
                    opened.execute(statement, prepare=False)
        finally:
            opened.connection.autocommit = usual
    return UNREACHED if held else LASTING


def _is_pool(source: Any) -> bool:
    return hasattr(source, "getconn")
