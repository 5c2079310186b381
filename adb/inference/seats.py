"""Which request goes next, and to which replica."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import anyio
import attrs

from adb.errors import EpisodeError
from adb.inference.replica import Replica


@attrs.define(eq=False)
class Seat:
    """One request's claim on a slot. It is held while backing off, to ease a struggling server."""

    replica: Replica | None = None
    tried: set[Replica] = attrs.Factory(set)
    called: anyio.Event | None = None


class Seats:
    """A free slot goes to whoever asks, ahead of those who wait.

    So a dialogue's next question takes the slot that it has just left, where its prefix is cached.
    """

    def __init__(self, replicas: Sequence[Replica]) -> None:
        # Why nothing more is sent, once that is so.
        self.halted: str | None = None
        self._replicas = replicas
        self._waiting: dict[Seat, None] = {}

    @contextmanager
    def seat(self) -> Iterator[Seat]:
        try:
            yield (seat := Seat())
        finally:
            self._waiting.pop(seat, None)
            self._leave(seat)

    async def take(self, seat: Seat) -> Replica:
        """Give up the seat's slot, if it has one, and wait for another."""
        if seat.replica:
            self._leave(seat)
        while not self.halted:
            if replica := self._best(seat.tried):
                replica.taken += 1
                seat.replica = replica
                seat.tried.add(replica)
                self._waiting.pop(seat, None)
                self.call_next()
                return replica
            self._waiting[seat], seat.called = None, anyio.Event()
            await seat.called.wait()
        raise EpisodeError(f"Not asked. {self.halted}")

    def call_next(self) -> None:
        """Wake the first who could go now. On going, each wakes the next."""
        if self.halted or any(replica.free > 0 for replica in self._replicas):
            for seat in self._waiting:
                if seat.called and (self.halted or self._best(seat.tried)):
                    return seat.called.set()
        return None

    def _leave(self, seat: Seat) -> None:
        if seat.replica:
            seat.replica.taken -= 1
            seat.replica = None
        self.call_next()

    def _best(self, tried: Collection[Replica]) -> Replica | None:
        """A replica that fails fast always has room, so a retry waits for another one."""
        untried = [each for each in self._replicas if each.up and each not in tried]
        best = max(untried or self._replicas, key=lambda replica: replica.free)
        return best if best.free > 0 else None
