"""The requests to one LLM URL, in a world or a whole run, and the types of their answers."""

import json
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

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
_SECONDS_HELD = 0.3
_SECONDS_TO_SEND = 0.05
# The marker of the log whose request is being answered.
_MARKER: ContextVar[str | None] = ContextVar("marker", default=None)


class Completion(NamedTuple):
    message: Json
    finish_reason: str = "stop"
    # Whether our limit ended it. The memory's own limit is part of the memory.
    cut_off: bool = False
    # The tools that could have stored the user's words, and that the copying LLM may not call.
    withheld: Sequence[str] = ()

    @classmethod
    def of_text(cls, text: str) -> "Completion":
        return cls({"role": "assistant", "content": text})

    @classmethod
    def of_calls(cls, arguments_by_tool: dict[str, Json]) -> "Completion":
        calls = [
            {
                "id": f"call_{secrets.token_hex(12)}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)},
            }
            for name, arguments in arguments_by_tool.items()
        ]
        return cls({"role": "assistant", "content": None, "tool_calls": calls}, "tool_calls")


def mark(text: str) -> str:
    """End each line of a copied text with the marker, if the request's log has one.

    It comes last so that a memory which cuts a text short keeps as much of it as it would have.
    """
    if not (marker := _MARKER.get()):
        return text
    lines = text.split("\n")
    return "\n".join(f"{it} {marker}" if it.strip() and marker not in it else it for it in lines)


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
    # These two are set only after `start_marking`. `asked` counts the chats that held user text.
    marker: str | None = None
    asked: int = 0
    _withheld: set[str] = attrs.Factory(set)
    _called: set[str] = attrs.Factory(set)
    _holds_user_text: Callable[[str], bool] = bool
    _unread: list[LoggedRequest] = attrs.Factory(list)
    _serving: int = 0
    _since: float = 0
    _waited: float = 0
    _released: anyio.Event | None = None

    def record(self, route: str, text: str) -> None:
        self.requests += 1
        self._unread.append(LoggedRequest(f"request {self.requests} to /{route}", text))

    def start_marking(self, holds_user_text: Callable[[str], bool] = bool) -> str:
        """Return a fresh word, which each copied or scripted text will carry from now on.

        A copy looks like the user's own text, so only this word shows that a reply was stored.
        `holds_user_text` is given a request's text, and says whether it counts in `asked`.
        """
        # Letters that spell no word can't be taken for a part of a secret.
        self.marker = self.marker or "".join(secrets.choice("bcdfghjklmnpqrst") for _ in range(12))
        self._holds_user_text = holds_user_text
        return self.marker

    async def complete(self, body: Json, text: str) -> Completion:
        """Answer a chat request, whose words are all in `text`."""
        await self.wait_if_held()
        token = _MARKER.set(self.marker)
        try:
            completion = await self.chat(body)
        finally:
            _MARKER.reset(token)
        self.chats += 1
        self.cut_off += completion.cut_off
        if self.marker and self._holds_user_text(text):
            self.asked += 1
            self._withheld.update(completion.withheld)
            calls = completion.message.get("tool_calls") or []
            self._called.update(call["function"]["name"] for call in calls)
        return completion

    @property
    def uncalled_tools(self) -> list[str]:
        """Those that could have stored user text, and that no scripted reply called either."""
        return sorted(self._withheld - self._called)

    def hold(self) -> None:
        """Each answer waits until `release`, but not for long, as a call may be blocked on it."""
        self._released = self._released or anyio.Event()

    def release(self) -> None:
        if self._released:
            self._released.set()
            self._released = None

    async def wait_if_held(self) -> None:
        if self._released:
            with anyio.move_on_after(_SECONDS_HELD):
                await self._released.wait()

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
