"""One world's requests to its LLM and embedder, and the types of their answers."""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import anyio
import attrs

from adb.errors import EpisodeError

# numpy is not imported, since most audits need it only to score.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vector = NDArray[np.float32]
else:
    Vector = Any

Embedder = Callable[[Sequence[str]], Awaitable[list[Vector]]]


Json = dict[str, Any]
A = TypeVar("A")
B = TypeVar("B")
_SECONDS_HELD = 0.3
_SECONDS_TO_SEND = 0.05


class Completion(NamedTuple):
    message: Json
    finish_reason: str = "stop"
    # Whether our limit ended it. The memory's own limit is part of the memory.
    cut_off: bool = False


Chat = Callable[[Json], Awaitable[Completion]]


class LoggedRequest(NamedTuple):
    place: str
    text: str


@attrs.define
class RequestLog:
    url: str
    chat: Chat
    embed: Embedder
    requests: int = 0
    chats: int = 0
    cut_off: int = 0
    fault: str | None = None
    # Each text that was embedded, and what the memory got back.
    vectors: dict[str, Vector] = attrs.Factory(dict)
    _unread: list[LoggedRequest] = attrs.Factory(list)
    _serving: int = 0
    _since: float = 0
    _waited: float = 0
    _released: anyio.Event | None = None

    def record(self, route: str, text: str) -> None:
        self.requests += 1
        self._unread.append(LoggedRequest(f"request {self.requests} to /{route}", text))

    def hold(self) -> None:
        """Each answer waits until `release`, but not for long, as a call may be blocked on it."""
        released = anyio.Event()

        def held(ask: Callable[[A], Awaitable[B]]) -> Callable[[A], Awaitable[B]]:
            async def wait_and_ask(request: A) -> B:
                with anyio.move_on_after(_SECONDS_HELD):
                    await released.wait()
                return await ask(request)

            return wait_and_ask

        self.chat, self.embed, self._released = held(self.chat), held(self.embed), released

    def release(self) -> None:
        if self._released:
            self._released.set()

    async def wait_for_a_request(self) -> None:
        with anyio.move_on_after(_SECONDS_TO_SEND):
            while self.requests and not self._serving:  # noqa: ASYNC110
                await anyio.sleep(0.001)

    def drain(self) -> list[LoggedRequest]:
        """The requests since this was last called."""
        unread, self._unread = self._unread, []
        return unread

    def require_no_fault(self) -> None:
        if self.fault:
            raise EpisodeError(f"A request to context.llm_url failed: {self.fault}") from None

    def waited(self) -> float:
        """For how long, in all, some request has been waiting for its answer."""
        return self._waited + (time.monotonic() - self._since if self._serving else 0)

    @contextmanager
    def serving(self) -> Iterator[None]:
        self._count(+1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._waited, self._since = self.waited(), time.monotonic()
        self._serving += change
