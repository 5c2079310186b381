"""The chat client: requests, spread over the replicas of one model."""

import logging
from collections.abc import Callable, Sequence

import anyio
import attrs
import msgspec
from msgspec.structs import replace

from adb.errors import EpisodeError, InputError
from adb.inference.balancer import LoadBalancer, ModelChanged, Replica
from adb.inference.dialects.base import Rendered, Server
from adb.inference.http import Response, retried
from adb.inference.parameters import (
    ADAPTATIONS,
    Parameters,
    Request,
    Sampling,
    merged,
    refused_in,
    reply_limit,
)
from adb.inference.replies import NoReply, read_reply, thought_too_long
from adb.parsing import normalise
from adb.schemas.chat import Message, Reply

log = logging.getLogger(__name__)

CHANGED = "The server's model changed."
_ALL_THINKING = (
    "The model spent all its tokens on thinking, and gave no reply. Raise --max-tokens, or have it "
    "think less with --request."
)


class Outcome(msgspec.Struct, frozen=True):
    """A reply, or else an error."""

    response: Response
    reply: Reply | None = None
    error: str | None = None
    # As it was sent.
    request: Request | None = None


@attrs.define
class Allowance:
    """`--max-calls`, for all the models of a command. Every attempt counts."""

    most: int | None = None
    used: int = 0


class ChatClient:
    """`patience` is for how many seconds every replica may be down before nothing more is sent."""

    def __init__(
        self,
        replicas: Sequence[Replica],
        server: Server,
        *,
        max_tokens: int,
        patience: float,
        patch: Request,
        allowance: Allowance,
    ) -> None:
        if server.max_reply_tokens and max_tokens > server.max_reply_tokens:
            raise InputError(
                f"This server is unreliable past {server.max_reply_tokens} new tokens. "
                "Lower --max-tokens."
            )
        self.replicas = replicas
        self.server = server
        self.max_tokens = max_tokens
        self.parameters = Parameters(patch, max_tokens)
        # Is called when requests are adapted further, before any of them is answered.
        self.on_adapted: Callable[[], object] = lambda: None
        self.concurrency = sum(replica.slots for replica in replicas)
        # What the replies call their model, which may be more exact than the name that we send.
        self.signature: str | None = None
        # Whether the model changed at a moment that can't be told from its replies.
        self.in_doubt = False
        self._changed: ModelChanged | None = None
        self._patience = patience
        self._balancer = LoadBalancer(replicas)
        self._failures_in_a_row = self._empty_in_a_row = 0
        self._warned: set[str] = set()
        self._allowance = allowance
        # The first request goes alone, so that only one is refused for its parameters.
        self._first = anyio.Lock()
        self._tried = not server.hosted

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

    @property
    def caveats(self) -> list[str]:
        adapted = self.parameters.adapted
        return [
            f"{self.server.model} {how}" for name, how in ADAPTATIONS.items() if name in adapted
        ]

    def request(
        self,
        messages: Sequence[Message],
        max_tokens: int | None = None,
        sampling: Sampling | None = None,
        extra: Request | None = None,
    ) -> Request:
        """As it is wanted, and as its reply is cached. `complete` may have to adapt it."""
        request = self.server.request(messages, max_tokens or self.max_tokens)
        request |= (sampling._asdict() if sampling else {}) | (extra or {})
        return merged(request, self.parameters.patch)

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
        server, request = self.server, self.request(messages, max_tokens)
        max_tokens = reply_limit(request) or max_tokens or self.max_tokens
        rendered = await self._render(request)
        if rendered is None:
            return server.unchecked
        caveat = server.unchecked if rendered.text is None else None
        limits = [server.context_tokens - max_tokens] if server.context_tokens else []
        limits += [server.input_tokens] if server.input_tokens else []
        if limits and rendered.tokens > min(limits):
            raise InputError(
                f"The prompt for {of} is too long: {rendered.tokens:,} tokens, where "
                f"{server.model} has room for {max(0, min(limits)):,} beside a reply of "
                f"{max_tokens}. Shorten the dossier, lower --max-tokens, or serve a longer "
                f"context.{' ' + caveat if caveat else ''}"
            )
        if rendered.text is not None and (lost := _first_lost_line(messages, rendered.text)):
            raise InputError(
                f"The chat template of {server.model} drops part of the prompt for {of}, from "
                f"{lost[:60]!r}. The model would not see the whole memory. Serve it with a "
                "template that keeps every user and assistant message."
            )
        return caveat

    async def complete(self, request: Request) -> Outcome:
        if not self._tried:
            async with self._first:
                if not self._tried:
                    outcome = await self._adapting(request)
                    self._tried = True
                    return outcome
        return await (self._adapting if self.server.hosted else self._send)(request)

    async def _adapting(self, request: Request) -> Outcome:
        """Send it again for as long as the server's answer shows how to do better."""
        parameters, attempts = self.parameters, 0
        while True:
            outcome = await self._send(sent := parameters.adapt(request))
            response, reply = outcome.response, outcome.reply
            attempts += response.attempts
            ran_out = bool(
                reply and thought_too_long(response.text or "", reply, reply_limit(sent))
            )
            said = self.caveats
            if parameters.learn(request, response, ran_out):
                for caveat in (each for each in self.caveats if each not in said):
                    log.warning("%s", caveat)
                self.on_adapted()
            if parameters.adapt(request) == sent:
                break
        if refused := refused_in(response, sent):
            self.halt(
                f"{self.server.model} refuses {refused[0]} ({response.explain()}). Give it "
                f"another value, or leave it out with --request '{{\"{refused[0]}\": null}}'."
            )
        if reply and ran_out and not (reply.cut_off and (reply.content or reply.reasoning)):
            outcome = replace(outcome, reply=None, error=_ALL_THINKING)
        # Each such reply is paid for.
        self._empty_in_a_row = (self._empty_in_a_row + 1) * (outcome.error == _ALL_THINKING)
        if self._empty_in_a_row > self.concurrency + 2:
            self.halt(_ALL_THINKING)
        return replace(outcome, response=replace(response, attempts=attempts), request=sent)

    async def _send(self, request: Request) -> Outcome:
        outcomes: list[Outcome] = []

        async def attempt() -> Response:
            replica = await self._balancer.take(reservation)
            self._spend()
            url, body = self.server.on_the_wire(replica.http.address, request)
            outcomes.append(self._read(replica, await replica.http.attempt(url, body)))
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

    def _spend(self) -> None:
        if (most := self._allowance.most) is not None and self._allowance.used >= most:
            self.halt(f"--max-calls {most} is reached. The same command resumes.")
            raise EpisodeError(f"Not asked. {self.halted}")
        self._allowance.used += 1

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
