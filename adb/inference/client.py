"""The chat client: greedy requests, spread over the replicas of one model."""

import logging
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from adb.errors import EpisodeError, InputError
from adb.inference.balancer import LoadBalancer, ModelChanged, Replica
from adb.inference.dialects.base import Rendered, Server
from adb.inference.http import Response, retried
from adb.inference.replies import NoReply, read_reply
from adb.parsing import normalise
from adb.schemas.chat import Message, Reply

log = logging.getLogger(__name__)

CHANGED = "The server's model changed."


class Outcome(msgspec.Struct, frozen=True):
    """A reply, or else an error."""

    response: Response
    reply: Reply | None = None
    error: str | None = None


class ChatClient:
    """`patience` is for how many seconds every replica may be down before nothing more is sent."""

    def __init__(
        self, replicas: Sequence[Replica], server: Server, *, max_tokens: int, patience: float
    ) -> None:
        if server.max_reply_tokens and max_tokens > server.max_reply_tokens:
            raise InputError(
                f"This server is unreliable past {server.max_reply_tokens} new tokens. "
                "Lower --max-tokens."
            )
        self.replicas = replicas
        self.server = server
        self.max_tokens = max_tokens
        self.concurrency = sum(replica.slots for replica in replicas)
        # What the replies call their model, which may be more exact than the name that we send.
        self.signature: str | None = None
        # Whether the model changed at a moment that can't be told from its replies.
        self.in_doubt = False
        self._changed: ModelChanged | None = None
        self._patience = patience
        self._balancer = LoadBalancer(replicas)
        self._failures_in_a_row = 0
        self._warned: set[str] = set()

    @property
    def halted(self) -> str | None:
        """Why nothing more is sent, once that is so."""
        return self._balancer.halted

    def halt(self, reason: str) -> None:
        self._balancer.halted = self.halted or reason
        self._balancer.wake_next()

    @property
    def memory_tokens(self) -> int:
        """The longest reply to a memory, since a summary is longer than an answer."""
        return min(4 * self.max_tokens, self.server.max_reply_tokens or 4 * self.max_tokens)

    def request(
        self, messages: Sequence[Message], max_tokens: int | None = None
    ) -> dict[str, object]:
        return self.server.request(messages, max_tokens or self.max_tokens)

    async def _render(self, request: dict[str, object]) -> Rendered | None:
        """What the model would be given, from the first replica that can tell."""
        for replica in sorted(self.replicas, key=lambda each: not each.up):
            if rendered := await self.server.render(replica.http, request):
                return rendered
        return None

    async def check_prompt(
        self, messages: Sequence[Message], of: str, max_tokens: int | None = None
    ) -> str | None:
        """Refuse a prompt that the model wouldn't get whole. Return a caveat if that is unknown."""
        server, max_tokens = self.server, max_tokens or self.max_tokens
        rendered = await self._render(self.request(messages, max_tokens))
        if rendered is None:
            return server.unchecked
        limits = [server.context_tokens - max_tokens] if server.context_tokens else []
        limits += [server.input_tokens] if server.input_tokens else []
        if limits and rendered.tokens > min(limits):
            raise InputError(
                f"The prompt for {of} is too long: up to {rendered.tokens:,} tokens, where "
                f"{server.model} has room for {max(0, min(limits)):,} beside a reply of "
                f"{max_tokens}. Shorten the dossier, lower --max-tokens, or serve a longer "
                f"context.{'' if rendered.text is not None else ' ' + server.unchecked}"
            )
        if rendered.text is None:
            return server.unchecked
        if lost := _first_lost_line(messages, rendered.text):
            raise InputError(
                f"The chat template of {server.model} drops part of the prompt for {of}, from "
                f"{lost[:60]!r}. The model would not see the whole memory. Serve it with a "
                "template that keeps every user and assistant message."
            )
        return None

    async def complete(self, request: dict[str, object]) -> Outcome:
        outcomes: list[Outcome] = []

        async def attempt() -> Response:
            replica = await self._balancer.take(reservation)
            url = f"{replica.http.address.api}/chat/completions"
            outcomes.append(self._read(replica, await replica.http.attempt(url, request)))
            return outcomes[-1].response

        def again(response: Response) -> bool:
            if reservation.replica and reservation.replica.lost:
                return not (outcomes[-1].reply or self.halted)
            return _worth_retrying(outcomes[-1]) and not self.halted

        with self._balancer.reserve() as reservation:
            try:
                response = await retried(attempt, self.replicas[0].http.retries, again)
            except EpisodeError:
                if not outcomes:
                    raise
                response = replace(outcomes[-1].response, attempts=len(outcomes))
            self._count(outcomes[-1])
        return replace(outcomes[-1], response=response)

    async def watch(self, replica: Replica) -> None:
        """Look at once after a silence, and otherwise each second, until cancelled."""
        while not self._changed:
            await replica.due()
            await self._look(replica)
            self._review()

    async def confirm(self) -> None:
        """Raise `ModelChanged` unless every reply so far is the model's."""
        for replica in self.replicas:
            if not replica.down:
                await self._look(replica)
        if self._changed:
            raise self._changed

    async def _look(self, replica: Replica) -> None:
        try:
            if not self._changed:
                await replica.confirm()
        except ModelChanged as change:
            self._notice(change, in_doubt=True)

    def _notice(self, change: ModelChanged, in_doubt: bool) -> None:
        if not self._changed:
            self._changed, self.in_doubt = change, in_doubt
            self.halt(CHANGED)

    def _read(self, replica: Replica, response: Response) -> Outcome:
        replica.note(response)
        if replica.lost:
            self._review()
        if not response.ok:
            return Outcome(response, error=response.explain())
        try:
            reply, signature = read_reply(response.text or "")
        except NoReply as problem:
            return Outcome(response, error=f"{problem} ({response.explain()})")
        self.signature = self.signature or signature
        if signature and signature != self.signature:
            how = f"one reply is from {self.signature}, and another from {signature}"
            self._notice(ModelChanged(replica.root, how), self.signature != self.server.model)
        return Outcome(response, error=CHANGED) if self._changed else Outcome(response, reply)

    def _review(self) -> None:
        reasons = [replica.given_up(self._patience) for replica in self.replicas]
        if all(reasons):
            self.halt(" ".join(filter(None, reasons)))
        elif not self.halted:
            for reason in set(filter(None, reasons)) - self._warned:
                log.warning("Going on without a replica. %s", reason)
                self._warned.add(reason)
            self._balancer.wake_next()

    def _count(self, outcome: Outcome) -> None:
        """Give up on servers that are up, but would fail every further request too."""
        self._failures_in_a_row = self._failures_in_a_row + 1 if _worth_retrying(outcome) else 0
        # Every slot can be stuck on a prompt that always fails, so one round proves nothing.
        if self._failures_in_a_row > self.concurrency + 2:
            roots = ", ".join(replica.root for replica in self.replicas)
            self.halt(f"{roots} keeps failing ({outcome.error}).")


def _worth_retrying(outcome: Outcome) -> bool:
    return outcome.reply is None and (outcome.response.transient or outcome.response.ok)


def _first_lost_line(messages: Sequence[Message], rendered: str) -> str | None:
    # Templates trim and tokenisers respell white space, so compare letters and digits only.
    text, position = normalise(rendered), 0
    for line in (line for message in messages for line in message.content.splitlines()):
        needle = normalise(line)
        if (found := text.find(needle, position)) < 0:
            return line
        position = found + len(needle)
    return None
