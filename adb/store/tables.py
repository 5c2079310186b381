"""Put records into the tables that mirror them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import msgspec

from adb.store.connection import Connection

# Small, since encoding one holds up the event loop.
BATCH_BYTES = 1_500_000
_LONG_RESPONSE = 500_000
# The aggregate matches no row, so only the column's statistics are read.
_LONGEST_RESPONSE = "SELECT stats(any_value(response)).max_string_length FROM _calls WHERE id = ''"


def begin(connection: Connection) -> None:
    """A transaction. Its end merges small groups of rows in memory, so not if replies are long."""
    [(longest,)] = connection.execute(_LONGEST_RESPONSE).fetchall()
    if (longest or 0) > _LONG_RESPONSE:
        connection.execute("SET max_vacuum_tasks = 0")
    connection.begin()


def insert(connection: Connection, table: str, rows: Iterable[object]) -> None:
    """Fields without a column are left out."""
    batches = _batches(rows)
    if (first := next(batches, None)) is None:
        return
    columns = connection.execute(f"SELECT column_name, column_type FROM (DESCRIBE {table})")
    shape = msgspec.json.encode(dict(columns.fetchall())).decode()
    for batch in chain([first], batches):
        # One parameter of JSON lines, split in SQL, is twenty times as fast as executemany.
        connection.execute(
            f"INSERT INTO {table} SELECT r.* "
            "FROM (SELECT from_json_strict(unnest(string_split(?, chr(10))), ?) AS r)",
            [batch, shape],
        )


def upsert(connection: Connection, table: str, rows: Iterable[object], key: Sequence[str]) -> None:
    """Each row replaces any before it that has the same key."""
    latest = {tuple(getattr(row, column) for column in key): row for row in rows}
    if latest:
        # The lower bounds let DuckDB skip most of a large table.
        same = (f"{name} = named[{n}] AND {name} >= ?" for n, name in enumerate(key, 1))
        keys = "SELECT unnest(?::JSON::VARCHAR[][]) AS named"
        connection.execute(
            f"DELETE FROM {table} USING ({keys}) WHERE {' AND '.join(same)}",
            [msgspec.json.encode(list(latest)).decode(), *map(min, zip(*latest, strict=True))],
        )
        insert(connection, table, latest.values())


def _batches(rows: Iterable[object]) -> Iterator[str]:
    batch = bytearray()
    for row in rows:
        batch += b"\n" + msgspec.json.encode(row)
        if len(batch) > BATCH_BYTES:
            yield batch[1:].decode()
            batch.clear()
    if batch:
        yield batch[1:].decode()
