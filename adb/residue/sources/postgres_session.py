"""A connection to PostgreSQL that changes nothing, not even a setting."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

READ_FILES = "pg_read_binary_file(text, bigint, bigint, boolean)"
# Each setting ends with the transaction. A pooler hands the connection to another client then.
_BEGIN = """
BEGIN READ ONLY; SET LOCAL statement_timeout = {}; SET LOCAL search_path = pg_catalog;
SET LOCAL jit = off; SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 1;
SET LOCAL application_name = adb
"""
_ACCESS = f"""
SELECT
    current_setting('server_version_num')::int,
    split_part(current_setting('server_version'), ' ', 1),
    pg_is_in_recovery(), current_database(), quote_ident(current_user),
    has_function_privilege('{READ_FILES}', 'EXECUTE'),
    current_setting('is_superuser')::bool OR EXISTS (
        SELECT FROM pg_roles WHERE rolname = 'pg_checkpoint' AND pg_has_role(oid, 'USAGE')),
    (SELECT extnamespace::regnamespace::text FROM pg_extension
        WHERE extname = 'pageinspect' AND current_setting('is_superuser')::bool)
"""


class Access(NamedTuple):
    """The server, and what the role may do in one of its databases."""

    number: int
    version: str
    is_standby: bool
    database: str
    role: str
    reads_files: bool
    checkpoints: bool
    # The schema of the extension, if the role may use it.
    pageinspect: str | None


class Session:
    """A connection to one database, on which every statement runs in a read-only transaction."""

    def __init__(self, connection: Any, timeout: float) -> None:
        self.info = connection.info
        self._connection = connection
        self._begin = _BEGIN.format(max(1, round(1000 * timeout)))
        self.access = Access(*self.all(_ACCESS)[0])

    @contextmanager
    def transaction(self) -> Iterator[Any]:
        """Keep it short, since its locks and its snapshot hold up VACUUM."""
        try:
            self._connection.execute(self._begin)
            yield self._connection
        finally:
            if not self._connection.closed:
                self._connection.rollback()

    def all(self, query: str, parameters: Any = None, binary: bool = False) -> list[Any]:
        with self.transaction() as db:
            return list(db.execute(query, parameters, binary=binary))

    def one(self, query: str, parameters: Any = None, binary: bool = False) -> Any:
        return self.all(query, parameters, binary)[0][0]
