"""The chat client: greedy requests, a bounded number at a time."""

from collections.abc import Sequence

import anyio
import attrs

from adb.errors import EpisodeError, InputError
from adb.inference.dialects.base import Server, refusal
from adb.inference.http import Http, Response
from adb.inference.replies import NoReply, read_reply
from adb.schemas.chat import Message, Reply

_MOST_BY_DEFAULT = 128


@attrs.frozen
class Outcome:
    """A reply, or else an error."""

    response: Response
    reply: Reply | None = None
    error: str | None = None


class ChatClient:
    def __init__(
        self, http: Http, server: Server, *, max_tokens: int, concurrency: int | None
    ) -> None:
        if server.max_reply_tokens and max_tokens > server.max_reply_tokens:
            raise InputError(
                f"This server is unreliable past {server.max_reply_tokens} new tokens. "
                "Lower --max-tokens."
            )
        self.http = http
        self.server = server
        self.max_tokens = max_tokens
        offered = server.slots or server.default_concurrency
        self.concurrency = concurrency or min(offered, _MOST_BY_DEFAULT)
        # Why nothing more is sent, once that is so.
        self.halted: str | None = None
        self._slots = anyio.Semaphore(self.concurrency)
        self._failures_in_a_row = 0

    @property
    def memory_tokens(self) -> int:
        """The longest reply to a memory, since a summary is longer than an answer."""
        return min(4 * self.max_tokens, self.server.max_reply_tokens or 4 * self.max_tokens)

    def request(
        self, messages: Sequence[Message], max_tokens: int | None = None
    ) -> dict[str, object]:
        return self.server.request(messages, max_tokens or self.max_tokens)

    async def complete(self, request: dict[str, object]) -> Outcome:
        # The slot is held while backing off, so that a struggling server gets less to do.
        async with self._slots:
            if self.halted:
                raise EpisodeError(f"Not asked. {self.halted}")
            url = f"{self.http.address.api}/chat/completions"
            outcome = _read(await self.http.request(url, request, again=_worth_retrying))
            self._watch(outcome)
        return outcome

    def _watch(self, outcome: Outcome) -> None:
        """Give up on a server that would fail every further request too."""
        response, root = outcome.response, self.http.address.root
        failing = outcome.error is not None and _worth_retrying(response)
        self._failures_in_a_row = self._failures_in_a_row + 1 if failing else 0
        if response.status == 401:
            self.halted = refusal(self.http, response)
        elif response.status in (404, 405):
            self.halted = f"{root} has no chat route for {self.server.model} ({outcome.error})."
        # Every slot can be stuck on a prompt that always fails, so one round proves nothing.
        elif self._failures_in_a_row > self.concurrency + 2:
            self.halted = f"{root} keeps failing ({outcome.error})."


def _read(response: Response) -> Outcome:
    if not response.ok:
        return Outcome(response, error=response.explain())
    try:
        return Outcome(response, read_reply(response.text or ""))
    except NoReply as problem:
        return Outcome(response, error=f"{problem} ({response.explain()})")


def _worth_retrying(response: Response) -> bool:
    return response.transient or (response.ok and _read(response).reply is None)
