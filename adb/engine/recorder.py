"""Journal each record at once, and take it back if it may be another model's."""

import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from msgspec.structs import replace

from adb.errors import first_error
from adb.inference.client import CHANGED
from adb.inference.discovery import Models
from adb.schemas.chat import Call
from adb.schemas.transcript import Transcript
from adb.store.writer import Writer

# In characters, if it is taken back. Until then it waits in memory.
_KEPT_OF_A_RESPONSE = 100_000


class Recorder:
    """A new revision can keep the old name, and then only the next look at the server shows it."""

    def __init__(self, store: Writer, models: Models | None) -> None:
        self._store = store
        self._models = models
        self._unconfirmed: deque[tuple[float, Call | Transcript]] = deque()

    def record(self, record: Call | Transcript) -> None:
        self._store.journal.append(record)
        if self._models:
            if isinstance(record, Call):
                response = record.response and record.response[:_KEPT_OF_A_RESPONSE]
                record = replace(record, reply=None, response=response)
            self._unconfirmed.append((time.monotonic(), record))
            self._review(self._models)

    @asynccontextmanager
    async def recording(self) -> AsyncIterator[None]:
        """Fold the journal in as it grows. At the end, raise `ModelChanged` if one has."""
        try:
            with first_error():
                async with anyio.create_task_group() as folding:
                    folding.start_soon(self._store.keep_folding)
                    yield
                    for client in set(self._models or ()):
                        await client.confirm()
                    folding.cancel_scope.cancel()
        finally:
            if self._models:
                self._review(self._models)

    def _review(self, models: Models) -> None:
        confirmed_at = models.confirmed_at
        while self._unconfirmed and self._unconfirmed[0][0] < confirmed_at:
            self._unconfirmed.popleft()
        while self._unconfirmed and any(client.in_doubt for client in models):
            _, record = self._unconfirmed.popleft()
            self._store.journal.append(replace(record, error=record.error or CHANGED))
