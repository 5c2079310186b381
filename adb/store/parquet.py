"""The rows of a Parquet file that a memory wrote."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "1GB",
    "threads": 1,
    # Nothing may spill, since the rows hold secrets.
    "temp_directory": "",
}
# As text, because some of DuckDB's types need further packages to become Python's.
_ROWS = "SELECT {} FROM read_parquet(?, hive_partitioning = false)"


class Table(NamedTuple):
    columns: list[str]
    size: int
    rows: Iterator[tuple[Any, ...]]


@contextmanager
def read_parquet(path: Path) -> Iterator[Table]:
    """Each value is bytes, text or None. The number of rows is known before any is read."""
    with duckdb.connect(config=_SETTINGS) as connection:
        file = [str(path)]
        [(size,)] = connection.execute(_ROWS.format("count(*)"), file).fetchall()
        described = connection.execute(f"DESCRIBE {_ROWS.format('*')}", file).fetchall()
        values = ", ".join(
            f"#{number}" if kind == "BLOB" else f"#{number}::VARCHAR"
            for number, (_, kind, *_) in enumerate(described, 1)
        )
        cursor = connection.execute(_ROWS.format(values), file)
        yield Table([name for name, *_ in described], size, iter(cursor.fetchone, None))
