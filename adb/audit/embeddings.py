"""A reference memory's embeddings, stored and reused as other calls are."""

import base64
import time
import uuid
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import anyio
import msgspec
import numpy as np

from adb.adapters.proxy.embedders import Embedder
from adb.errors import EpisodeError, ServerError
from adb.schemas.base import digest
from adb.schemas.chat import Call, Reply
from adb.store.reader import Reader


class Embeddings:
    """Each call's reply is its vector, as 32-bit floats in base64."""

    def __init__(
        self, embed: Embedder, model: str, revision: str | None, record: Callable[[Call], None]
    ) -> None:
        self._embed = embed
        self._model = model
        self._revision = revision
        self._record = record
        self._run_id = self._scope = ""
        self._answers: dict[str, tuple[str, Reply]] = {}
        self._turn = anyio.Lock()

    def serve(self, run_id: str, reader: Reader) -> None:
        self._run_id = run_id
        if not self._scope:
            self._scope = digest([self._model, self._revision or run_id])
            self._answers = {k.key: (k.call_id, k.reply) for k in reader.kept_replies(self._scope)}

    async def ask(self, text: str) -> tuple[str, Sequence[float]]:
        """The call's id, and the vector."""
        key = digest([self._scope, text])
        async with self._turn:
            if key not in self._answers:
                self._answers[key] = await self._send(key, text)
        call_id, reply = self._answers[key]
        return call_id, np.frombuffer(base64.b64decode(reply.content or ""), "<f4").tolist()

    async def _send(self, key: str, text: str) -> tuple[str, Reply]:
        asked_at, started = datetime.now(UTC), time.perf_counter()
        try:
            [vector] = await self._embed([text])
        except ServerError as error:
            raise EpisodeError(str(error)) from None
        reply = Reply(base64.b64encode(vector.astype("<f4").tobytes()).decode())
        call = Call(
            id=uuid.uuid4().hex,
            key=key,
            scope=self._scope,
            run_id=self._run_id,
            asked_at=asked_at,
            request=msgspec.json.encode({"model": self._model, "input": text}).decode(),
            response=None,
            status=None,
            attempts=1,
            latency_ms=1000 * (time.perf_counter() - started),
            reply=reply,
            error=None,
        )
        self._record(call)
        return call.id, reply
