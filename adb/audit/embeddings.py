"""A reference memory's embeddings, stored and reused as other calls are."""

import base64
import struct
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import anyio
import msgspec

from adb.adapters.proxy.vectors import Embedder
from adb.adapters.setup import Setup
from adb.audit.answers import Answers
from adb.errors import EpisodeError, ServerError
from adb.schemas.base import digest
from adb.schemas.chat import Call, Reply, new_call_id
from adb.store.reader import Reader


class Embeddings:
    """Each call's reply is its vector, as 32-bit floats in base64."""

    def __init__(self, embed: Embedder, setup: Setup, record: Callable[[Call], None]) -> None:
        from adb.inference.embedded.minilm import REVISION  # It imports numpy.

        self._embed = embed
        self._model = setup.embedder_name
        self._revision = REVISION if setup.embedder == "minilm" else None
        self._answers = Answers(record)
        self._turn = anyio.Lock()

    def serve(self, run_id: str, reader: Reader) -> None:
        self._answers.serve(run_id, digest([self._model, self._revision or run_id]), reader)

    async def ask(self, text: str) -> tuple[str, Sequence[float]]:
        """The call's id, and the vector."""
        key = digest([self._answers.scope, text])
        async with self._turn:
            answer = await self._answers.once(key, lambda: self._send(key, text))
        floats = base64.b64decode(answer.require_reply().content or "")
        return answer.call_id, struct.unpack(f"<{len(floats) // 4}f", floats)

    async def _send(self, key: str, text: str) -> Call:
        asked_at, started = datetime.now(UTC), time.perf_counter()
        try:
            [vector] = await self._embed([text])
        except ServerError as error:
            raise EpisodeError(str(error)) from None
        reply = Reply(base64.b64encode(vector.astype("<f4").tobytes()).decode())
        return Call(
            id=new_call_id(),
            key=key,
            scope=self._answers.scope,
            run_id=self._answers.run_id,
            asked_at=asked_at,
            request=msgspec.json.encode({"model": self._model, "input": text}).decode(),
            response=None,
            status=None,
            attempts=1,
            latency_ms=1000 * (time.perf_counter() - started),
            reply=reply,
            error=None,
        )
