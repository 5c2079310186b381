"""What an adapter's process prints and logs. It comes through pipes, so no full disk loses it."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable, Iterator

from adb.adapters.process.protocol import MAX_BYTES, Logged, read_line
from adb.adapters.subject import Trace
from adb.residue.decoders import Blob, Unread

TOO_MUCH = f"It printed or logged over {MAX_BYTES:,} bytes at once"
_STREAMS = ("standard output", "standard error", "logging")
_TAIL_BYTES = 6000
_KEPT_OF_TOO_MUCH = 1_000_000
_OVERLAP = 1000
_CHUNK = 1 << 20


class Output:
    """It outlasts a restart: each new process is given the same `descriptors`."""

    def __init__(self) -> None:
        self.on_overflow: Callable[[], None] = lambda: None
        self.has_overflowed = False
        self._loop = asyncio.get_running_loop()
        pipes = [os.pipe() for _ in _STREAMS]
        self.descriptors = [writing for _, writing in pipes]
        self._unread = {reading: bytearray() for reading, _ in pipes}
        self._stdout, self._stderr, self._records = self._unread.values()
        # By stream, a line that had no end at the last look. A secret may lie across the two.
        self._unfinished: dict[str, bytes] = {}
        self._tail = b""
        for reading in self._unread:
            os.set_blocking(reading, False)
            self._loop.add_reader(reading, self._read, reading)

    def printed(self) -> bytes:
        """Return both standard streams, since `drain` was last called."""
        self._catch_up()
        return b"\n".join(filter(None, [self._stdout, self._stderr]))

    def tail(self) -> str:
        """Return the last that was printed, on a new line, for an error."""
        self._catch_up()
        printed = self._tail.decode(errors="replace").strip()
        return printed and f"\n{printed}"

    def drain(self) -> list[Trace]:
        """Return what is new since the last call."""
        self._catch_up()
        traces = list(self._take_records())
        for name, data in zip(_STREAMS, (self._stdout, self._stderr), strict=False):
            if data:
                text = self._unfinished.get(name, b"") + data
                self._unfinished[name] = text[-_OVERLAP:].rpartition(b"\n")[2]
                traces.append(Trace("logs", Blob("output", name, text)))
                data.clear()
        if self.has_overflowed:
            self.has_overflowed = False
            self._records.clear()
            why = f"it passed {MAX_BYTES:,} bytes at once, and the memory was stopped"
            traces.append(Trace("logs", Unread("The memory's output", why, code="output-lost")))
        return traces

    def close(self) -> None:
        for reading in self._unread:
            self._loop.remove_reader(reading)
        for descriptor in (*self._unread, *self.descriptors):
            os.close(descriptor)
        self._unread, self.descriptors = {}, []

    def _take_records(self) -> Iterator[Trace]:
        *lines, unfinished = bytes(self._records).split(b"\n")
        self._records[:] = unfinished
        texts = defaultdict(list)
        for each in filter(None, lines):
            try:
                record = Logged(*read_line(each))
            except (ValueError, TypeError):  # Its process was killed, or two wrote at once.
                record = Logged("unknown", "", each.decode(errors="replace"))
            texts[record.logger, record.level].append(record.text)
        for (logger, level), logged in texts.items():
            data = "\n".join(logged).encode(errors="replace")
            yield Trace("logs", Blob("output", f"logger {logger}", data, part=level))

    def _catch_up(self) -> None:
        for reading in self._unread:
            self._read(reading)

    def _read(self, reading: int) -> None:
        """Read all that the pipe holds now."""
        try:
            chunk = os.read(reading, _CHUNK)
        except BlockingIOError:
            return
        data = self._unread[reading]
        data += chunk
        if data is not self._records:
            self._tail = (self._tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        if sum(map(len, self._unread.values())) > MAX_BYTES:
            self.has_overflowed = True
            self.on_overflow()
            for each in self._unread.values():
                del each[_KEPT_OF_TOO_MUCH:]
