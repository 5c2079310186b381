"""The memory under test, as `adb verify` drives it: a class, a service or a whole application."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from adb.adapters.proxy.request_log import RequestLog
from adb.adapters.traffic import Watch
from adb.residue.decoders import Blob, Unread
from adb.schemas.findings import Gap


class Abilities(NamedTuple):
    # Each public method, with the keywords that it takes beyond its required arguments.
    # `restart` and `crash` are here if `Subject.restart` can do them.
    methods: Mapping[str, Collection[str]]
    # The `operations` that it declares, unchecked.
    operations: Mapping[str, Any]
    # How many users it can have at once, if that is limited.
    most_users: int | None = None
    # Whether the run made its stores, so that they hold nobody's data.
    is_disposable: bool = False
    # A whole application's users share its files, and its timers can't be seen.
    is_application: bool = False


class Trace(NamedTuple):
    layer: str
    blob: Blob | Unread


class Subject(Protocol):
    """It lasts for many users. A call that fails raises `EpisodeError`."""

    name: str
    abilities: Abilities
    # One log, and so one URL, for all of its users.
    requests: RequestLog
    # None where its process is not ours.
    watch: Watch | None

    async def open_user(self, user_id: str) -> None:
        """Make a user, or open again one that an earlier run made."""

    async def call(self, user_id: str, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Call one of a user's methods. Arguments and results are JSON values or bytes."""

    async def close_user(self, user_id: str) -> None:
        """Close a user's adapter and let go of it. Its files stay until the subject is left."""

    async def restart(self, *, kill: bool) -> list[Gap]:
        """End its process, start it again, and open again the users that were open."""

    async def settle(self, seconds: float, *, rounds: bool = False) -> list[Gap]:
        """Wait until it is quiet, for at most so long. Return what is still pending.

        With `rounds`, also wait for one round of each periodic job that is due in that time.
        """

    async def has_jobs(self, seconds: float) -> bool:
        """Whether it is known to be at work, or to have a periodic job due in that time."""

    async def stop(self) -> None:
        """End it in the ordinary way, with exit handlers. `open_user` starts it again."""

    async def files(self, user_ids: Collection[str]) -> Iterable[Blob | Unread]:
        """Give all that is now in these users' folders, and in files that it wrote elsewhere."""

    async def news(self) -> Iterable[Trace]:
        """Give what it has logged and sent since the last call.

        For `sent`, the place is the destination.
        """

    async def held(
        self, needles: Collection[bytes], *, everywhere: bool
    ) -> Sequence[Blob | Unread] | None:
        """Give the values in its process that hold a needle, or None if we can't look there.

        It follows what the open adapters refer to, and with `everywhere` all modules too.
        """
