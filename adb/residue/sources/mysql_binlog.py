"""The binary log, which is read as a replica reads it. SHOW BINLOG EVENTS leaves the rows out."""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from adb.residue.decoders import Blob, Unread
from adb.residue.sources.base import SEPARATOR, WINDOW, SourceError
from adb.residue.sources.mysql_session import Session

BINLOG = "binary log"
_DUMP = 0x12
# End at the last event; and on MariaDB, send the statement with its rows.
_NON_BLOCKING, _ANNOTATED = 1, 2
_FIRST_EVENT = 4
_FULL_PACKET = 0xFFFFFF
_SYNTAX_ERROR = 1064
# An event's time, type, server, size, end and flags.
_HEADER = struct.Struct("<IBIIIH")
_ROTATE, _TABLE_MAP = 4, 19
# Rows that are written, updated or deleted: in each version of the event, and as MariaDB packs it.
_ROWS = (23, 24, 25, 30, 31, 32, 39, *range(166, 172))


class _Position(NamedTuple):
    file: str
    offset: int


class Binlog:
    def __init__(self, whole_history: bool, is_mariadb: bool) -> None:
        self._whole_history = whole_history
        self._flags = _NON_BLOCKING | _ANNOTATED if is_mariadb else _NON_BLOCKING
        # Where the next pass starts.
        self._position: _Position | None = None

    def open(self, session: Session) -> None:
        end = _end(session)
        if not self._whole_history:
            self._position = end

    def read(self, session: Session, amount: Counter[str]) -> Iterator[Blob | Unread]:
        """Yield what was logged since the last time. The session is of no use afterwards."""
        end, start = _end(session), self._position
        files = [row[0] for row in session.all("SHOW BINARY LOGS")]
        if start and (start.file not in files or (start.file == end.file and start > end)):
            yield Unread(BINLOG, "binlog_expire_logs_seconds", code="history-lost")
            start = None
        # By table. The statements, and transactions that are compressed, have none.
        events: dict[str, list[bytes]] = defaultdict(list)
        tables: dict[bytes, str] = {}
        size = 0
        for kind, body in self._events(session, start or _Position(files[0], _FIRST_EVENT), end):
            amount["log events"] += 1
            if kind == _TABLE_MAP:
                tables[body[:6]] = _table_of(body)
            events[tables.get(body[:6], "") if kind in _ROWS else ""].append(body)
            size += len(body) + 50
            if size > WINDOW:
                yield from _blobs(events)
                size = 0
        yield from _blobs(events)
        self._position = end

    def _events(
        self, session: Session, start: _Position, end: _Position
    ) -> Iterator[tuple[int, bytes]]:
        """Yield each event's type and body. Stop at `end`, since a busy server's log has none."""
        session.run(
            "SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', "
            "@mariadb_slave_capability = 4"
        )
        offset = start.offset if start.offset < 1 << 32 else _FIRST_EVENT
        # With the id 0, the server ends no real replica's connection.
        request = struct.pack("<IHI", offset, self._flags, 0) + start.file.encode()
        is_last_file = start.file == end.file
        for event in _replies(session, request):
            _, kind, _, _, event_end, _ = _HEADER.unpack_from(event)
            body = event[_HEADER.size :]
            yield kind, body
            if kind == _ROTATE:
                is_last_file |= body[8:].startswith(end.file.encode())
            elif is_last_file and event_end >= end.offset:
                return


def _replies(session: Session, request: bytes) -> Iterator[bytes]:
    """The client has no public call for this command, so its packets are read here."""
    from mysql.connector.errors import get_exception

    connection = session.connection
    packet = connection._send_cmd(_DUMP, request)
    while packet[4] == 0:
        pieces = [packet[5:]]
        while len(packet) - 4 == _FULL_PACKET:
            packet = connection._socket.recv(connection.read_timeout)
            pieces.append(packet[4:])
        yield b"".join(pieces)
        packet = connection._socket.recv(connection.read_timeout)
    if packet[4] == 0xFF:
        raise get_exception(packet)
    if packet[4] != 0xFE:
        raise SourceError("Its binary log came in a form that is not known.")


def _end(session: Session) -> _Position:
    from mysql.connector import Error

    try:
        rows = session.all("SHOW BINARY LOG STATUS")
    except Error as error:  # Before MySQL 8.2, and on MariaDB.
        if error.errno != _SYNTAX_ERROR:
            raise
        rows = session.all("SHOW MASTER STATUS")
    return _Position(rows[0][0], int(rows[0][1]))


def _table_of(body: bytes) -> str:
    """After the table's id and flags come two names, each with a length and a final zero."""
    table = 10 + body[8]
    names = body[9 : table - 1], body[table + 1 : table + 1 + body[table]]
    return f"table {b'.'.join(names).decode(errors='replace')}"


def _blobs(events: dict[str, list[bytes]]) -> Iterator[Blob]:
    """Rows hold their texts as they are, and the decoders find what is compressed."""
    for part, bodies in events.items():
        yield Blob("wal", BINLOG, SEPARATOR.join(bodies), part=part)
    events.clear()
