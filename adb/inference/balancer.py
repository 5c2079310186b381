"""The load balancer: each replica's room and health, and which request goes to which."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import anyio
import attrs

from adb.errors import EpisodeError, InputError, ServerError
from adb.inference.dialects.base import Server, refusal
from adb.inference.http import LONGEST_RETRY_AFTER, Http, Response, Unanswered

_MOST_BY_DEFAULT = 128
# A 429 costs a slot, and ten replies win it back. Halving would let a few stray ones idle a GPU.
_SLOTS_PER_REPLY = 0.1
_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_FOR_A_LOOK = 10
_SECONDS_IN_DOUBT = 60


class ModelChanged(ServerError):
    def __init__(self, root: str, how: str) -> None:
        super().__init__(
            f"The model at {root} changed during the run: {how}. No reply that may be the other "
            "model's is scored. Serve the first one again, and the same command resumes; or audit "
            "the other with a new --db."
        )


class Replica:
    def __init__(
        self, http: Http, server: Server, concurrency: int | None, *, up: bool = True
    ) -> None:
        self.http = http
        self.root = http.address.root
        self.slots = concurrency or min(
            server.slots or server.default_concurrency, _MOST_BY_DEFAULT
        )
        self.taken = 0
        # Why nothing more is sent to it, if that is so.
        self.lost: str | None = None
        # The replies from before this time are known to be the model's.
        self.confirmed_at = time.monotonic()
        # Whether it fell silent, and then failed a look.
        self.down = not up
        self._server = server
        self._limit = float(self.slots)
        self._replied_at = 0.0
        # After a silence it gets nothing until it is seen again: a restart can change the model.
        self._silent_since = None if up else self.confirmed_at
        self._silence = "it never answered"
        self._doubted = anyio.Event()

    @property
    def up(self) -> bool:
        return self._silent_since is None and not self.lost

    @property
    def free(self) -> int:
        return int(self._limit) - self.taken if self.up else 0

    def given_up(self, patience: float) -> str | None:
        if self.down and time.monotonic() - (self._silent_since or 0) > patience:
            return (
                f"{self.root} has been down for {patience:g} s ({self._silence}). "
                "--wait gives a restart longer."
            )
        return self.lost

    def note(self, response: Response) -> None:
        """Learn from one attempt at a chat request."""
        if response.ok:
            self._replied_at = time.monotonic()
            self._limit = min(self._limit + _SLOTS_PER_REPLY, self.slots)
        elif response.out_of_credit:
            self.lost = f"The account at {self.root} is out of credit ({response.explain()})."
        elif response.retry_after > LONGEST_RETRY_AFTER:
            self.lost = f"{self.root} asks for a wait of {response.retry_after:,.0f} s."
        elif response.status == 429:
            self._limit = max(self._limit - 1, 1)
        elif response.status == 401:
            self.lost = refusal(self.http, response)
        elif response.status in (404, 405):
            self.lost = (
                f"{self.root} has no chat route for {self._server.model} ({response.explain()})."
            )
        elif response.silent:
            self._silent_since = self._silent_since or time.monotonic()
            self._silence = response.explain()
            self._doubted.set()

    async def due(self) -> None:
        """Wait until it should next be looked at."""
        with anyio.move_on_after(_SECONDS_BETWEEN_LOOKS):
            await self._doubted.wait()
        self._doubted = anyio.Event()

    async def confirm(self) -> None:
        """Raise `ModelChanged` if it has. What a server said before it went down is trusted."""
        started, silent = time.monotonic(), self._silent_since is not None
        seen = True
        if silent or self._replied_at >= self.confirmed_at:
            seen = await self._seen(silent)
            self.down = silent and not seen
            if silent and seen:  # It may have fallen silent again during this look.
                self._silent_since = time.monotonic() if self._doubted.is_set() else None
        if not (seen or self.down):  # It answers, but won't say who it is. A later look may tell.
            started -= _SECONDS_IN_DOUBT
        self.confirmed_at = max(self.confirmed_at, started)

    async def _seen(self, silent: bool) -> bool:
        known, http = self._server, self.http.strict()
        with anyio.move_on_after(_SECONDS_FOR_A_LOOK):
            if silent and (await http.knock(known.has_health)).silent:
                return False
            if not known.listed:
                return True
            try:
                found = await known.recognise(http, known.model)
            except Unanswered:
                return not known.describes_itself
            except InputError as error:
                raise ModelChanged(self.root, str(error).rstrip(".")) from None
            except ServerError as error:
                self.lost = str(error)
                return False
            if found is None:
                raise ModelChanged(self.root, f"it is no longer served by {known.dialect}")
            if how := known.difference(found):
                raise ModelChanged(self.root, how)
            shorter = (found.context_tokens or 0) < (known.context_tokens or 0)
            if shorter and found.revision == known.revision:
                self.lost = (
                    f"{self.root} now has a shorter context than the prompts were checked for."
                )
            return True
        return False


@attrs.define(eq=False)
class Reservation:
    """One request's claim on a slot. It is held while backing off, to ease a struggling server."""

    replica: Replica | None = None
    tried: set[Replica] = attrs.Factory(set)
    woken: anyio.Event | None = None


class LoadBalancer:
    """A free slot goes to whoever asks, ahead of those who wait.

    So a dialogue's next question takes the slot that it has just left, where its prefix is cached.
    """

    def __init__(self, replicas: Sequence[Replica]) -> None:
        # Why nothing more is sent, once that is so.
        self.halted: str | None = None
        self._replicas = replicas
        self._waiting: dict[Reservation, None] = {}

    @contextmanager
    def reserve(self) -> Iterator[Reservation]:
        try:
            yield (reservation := Reservation())
        finally:
            self._waiting.pop(reservation, None)
            self._leave(reservation)

    async def take(self, reservation: Reservation) -> Replica:
        """Give up the reservation's slot, if it has one, and wait for another."""
        if reservation.replica:
            self._leave(reservation)
        while not self.halted:
            if replica := self._best(reservation.tried):
                replica.taken += 1
                reservation.replica = replica
                reservation.tried.add(replica)
                self._waiting.pop(reservation, None)
                self.wake_next()
                return replica
            self._waiting[reservation], reservation.woken = None, anyio.Event()
            await reservation.woken.wait()
        raise EpisodeError(f"Not asked. {self.halted}")

    def wake_next(self) -> None:
        """Wake the first who could go now. On going, each wakes the next."""
        if self.halted or any(replica.free > 0 for replica in self._replicas):
            for reservation in self._waiting:
                if reservation.woken and (self.halted or self._best(reservation.tried)):
                    return reservation.woken.set()
        return None

    def _leave(self, reservation: Reservation) -> None:
        if reservation.replica:
            reservation.replica.taken -= 1
            reservation.replica = None
        self.wake_next()

    def _best(self, tried: Collection[Replica]) -> Replica | None:
        """A replica that fails fast always has room, so a retry waits for another one."""
        untried = [each for each in self._replicas if each.up and each not in tried]
        best = max(untried or self._replicas, key=lambda replica: replica.free)
        return best if best.free > 0 else None
