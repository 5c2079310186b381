"""One connection to MySQL or MariaDB, which can only read."""

import math
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from adb.residue.sources.base import WINDOW, SourceError

# Access is denied to a database, a table, a column, or a kind of statement.
REFUSED = (1044, 1142, 1143, 1227)
# There is no such database, or table.
GONE = (1049, 1146, 1109)
_MOST_ROWS_AT_ONCE = 2000
# The errors whose messages quote no data.
_SAFE_TO_SHOW = (1040, 1044, 1045, 1049, 1130, 1698, 3159, *range(2000, 2100))
_TIMEOUTS = (3024,)

Row = tuple[Any, ...]


class Session:
    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.run("SET SESSION TRANSACTION READ ONLY")
        # A server may limit every result, and gives up on a client that searches as it reads.
        self.run("SET SESSION sql_select_limit = 18446744073709551615, net_write_timeout = 3600")

    def run(self, statement: str) -> None:
        self.connection.cmd_query(statement)

    def all(self, query: str) -> list[list[str]]:
        """Return a small result, as text."""
        return [
            [bytes(cell or b"").decode(errors="replace") for cell in row]
            for rows in self.fetch(query)
            for row in rows
        ]

    def fetch(self, query: str) -> Iterator[list[Row]]:
        """Yield the rows of a query, a few megabytes at a time. Each cell is bytes, or None."""
        cursor = self.connection.cursor(raw=True)
        cursor.execute(query)
        count = 10
        while rows := cursor.fetchmany(count):
            size = 10 * sum(len(cell) for row in rows[::10] for cell in row if cell)
            yield rows
            count = max(1, min(4 * count, _MOST_ROWS_AT_ONCE, count * 4 * WINDOW // (size + 1)))
        cursor.close()

    def may_select(self, database: str | None = None) -> bool:
        """Return whether the user may read every table of a database, or else of the server.

        The catalog lists only what the user has some right to. But the server says that a table
        doesn't exist only to one who could have read it, by whatever role or pattern.
        """
        from mysql.connector import Error

        absent = f"absent_{uuid.uuid4().hex}"
        try:
            self.all(f"SELECT 1 FROM {quoted(database or absent, absent)}")
        except Error as error:
            if error.errno in REFUSED:
                return False
            if error.errno not in GONE:
                raise
        return True


@contextmanager
def connected(settings: dict[str, Any], timeout: float) -> Iterator[Session]:
    from mysql.connector import Error, connect

    seconds = math.ceil(timeout)
    own = {"connection_timeout": seconds, "read_timeout": seconds, "autocommit": True}
    # The client's own default is a collation that MariaDB lacks.
    text = {"charset": "utf8mb4", "collation": "utf8mb4_general_ci"}
    try:
        with closing(connect(**settings, **own, **text)) as connection:
            yield Session(connection)
    except Error as error:
        if error.errno in _TIMEOUTS:
            raise SourceError(f"A statement took over {timeout:g} s. Raise --timeout.") from None
        if error.errno in _SAFE_TO_SHOW:
            raise SourceError(f"{str(error.msg).rstrip('.')}.") from None
        raise SourceError(f"It answered with error {error.errno}.") from None
    except OSError as error:
        raise SourceError(f"{error}.") from None


def quoted(*names: str) -> str:
    return ".".join("`" + name.replace("`", "``") + "`" for name in names)


def literal(text: str) -> str:
    """In hex it means the same under every SQL mode."""
    return f"_utf8mb4 x'{text.encode().hex()}'"
