"""Put records into the tables that mirror them."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from adb.store.connection import Connection

_BATCH_BYTES = 8_000_000


def insert(
    connection: Connection, table: str, rows: Iterable[object], *, key: Sequence[str] = ()
) -> None:
    """Add rows, replacing any with the same key. Fields without a column are left out."""
    columns = connection.execute(f"SELECT column_name, column_type FROM (DESCRIBE {table})")
    shape = msgspec.json.encode([dict(columns.fetchall())]).decode()
    for batch in _batches(rows):
        # One JSON parameter, unnested in SQL, is over ten times as fast as executemany.
        connection.execute(
            "CREATE OR REPLACE TEMP TABLE incoming AS "
            "SELECT r.* FROM (SELECT unnest(from_json_strict(?, ?)) AS r)",
            [batch, shape],
        )
        if key:
            same = " AND ".join(f"{table}.{column} = incoming.{column}" for column in key)
            connection.execute(f"DELETE FROM {table} USING incoming WHERE {same}")
        connection.execute(f"INSERT INTO {table} FROM incoming")


def _batches(rows: Iterable[object]) -> Iterator[str]:
    batch = bytearray()
    for row in rows:
        batch += b"," + msgspec.json.encode(row)
        if len(batch) > _BATCH_BYTES:
            yield f"[{batch[1:].decode()}]"
            batch.clear()
    if batch:
        yield f"[{batch[1:].decode()}]"
