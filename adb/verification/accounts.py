"""The users that a run makes: noting each before it is made, and removing it afterwards."""

import fcntl
import logging
import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import attrs
import msgspec

from adb.adapters.subject import Subject
from adb.common.folders import state_dir
from adb.errors import EpisodeError, InputError
from adb.residue.sources.census import OUR_USER

log = logging.getLogger(__name__)

REMOVALS = ("purge", "delete", "delete_file", "delete_conversation")
_USER = re.compile(OUR_USER)
_NAMED = 5


class _Note(msgspec.Struct, omit_defaults=True):
    """A line of a ledger: a user, something that they are about to store, or their removal."""

    user: str
    # The method that would remove it, and its argument.
    method: str = ""
    id: str = ""
    removed: bool = False


@attrs.define(eq=False)
class Account:
    id: str
    # Each call that would remove something that it may hold, and whether it is known to hold it.
    removals: dict[tuple[str, str], bool] = attrs.Factory(dict)
    is_open: bool = False
    # Whether it was erased as a whole, and has not been spoken to since.
    is_gone: bool = False
    # Whether an earlier run made it.
    is_adopted: bool = False


class Accounts:
    """Keeps a ledger on disk, so that the next run can clean up if this one is killed."""

    def __init__(self, subject: Subject, key: str, first_user: str) -> None:
        """`key` tells this memory from others. `first_user` may have been made already."""
        # Until the run has seen that the memory holds nobody else's data.
        self.may_erase_widely = False
        # Each user that could not be removed, and why.
        self.left: dict[str, str] = {}
        self._subject = subject
        self._accounts: dict[str, Account] = {}
        self._folder = state_dir() / "users" / key
        self._path = self._folder / f"{uuid.uuid4().hex}.jsonl"
        self._ledger: BinaryIO | None = None
        self._first_user: str | None = first_user

    def make(self) -> Account:
        """Note a new user. `open` then makes it."""
        account = Account(self._first_user or f"adb-{uuid.uuid4().hex}")
        self._first_user = None
        self._accounts[account.id] = account
        self._write(_Note(account.id))
        return account

    async def open(self, account: Account) -> None:
        if not account.is_open:
            await self._subject.open_user(account.id)
            account.is_open = True

    async def close(self, account: Account) -> None:
        if account.is_open:
            account.is_open = False
            await self._subject.close_user(account.id)

    def note(self, account: Account, method: str, id: str) -> None:
        """Call it before storing, since a call that fails may have stored something."""
        if (method, id) not in account.removals:
            account.removals[method, id] = True
            self._write(_Note(account.id, method, id))

    async def remove(self, account: Account) -> None:
        """Remove all that a user has, by the memory's own methods. It raises nothing."""
        if self._accounts.pop(account.id, None) is None:
            return
        try:
            if (account.is_adopted or self._may_outlast_the_run) and not account.is_gone:
                await self.open(account)
                await self._erase(account)
        except EpisodeError as error:
            self.left[account.id] = str(error).partition("\n")[0]
        else:
            self._write(_Note(account.id, removed=True))
        with suppress(EpisodeError):
            await self.close(account)

    async def remove_all(self) -> None:
        for account in list(self._accounts.values()):
            await self.remove(account)

    def adopt_earlier(self) -> None:
        """Take over the users that a run which has ended did not remove."""
        adopted = []
        for path in sorted(self._folder.glob("*.jsonl")):
            # A run that is still going holds its ledger's lock.
            with suppress(BlockingIOError, FileNotFoundError), path.open("rb") as ledger:
                fcntl.flock(ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for account in _read(path, ledger):
                    self._accounts[account.id] = account
                    self._write(_Note(account.id))
                    for method, id in account.removals:
                        self._write(_Note(account.id, method, id))
                    adopted.append(account)
                path.unlink(missing_ok=True)
        if adopted:
            log.info("Removing %d users that an earlier run left.", len(adopted))

    def finish(self) -> None:
        """Say what is left. The ledger stays only if something is."""
        if self.left:
            user, why = next(iter(self.left.items()))
            log.warning(
                "%s still holds data or accounts of %d of this run's users, such as %s. %s "
                "The next run will try again. They are listed in %s.",
                *(self._subject.name, len(self.left), user, why, self._path),
            )
        if self._ledger:
            if not (self.left or self._accounts):
                self._path.unlink(missing_ok=True)
            self._ledger.close()

    @property
    def _may_outlast_the_run(self) -> bool:
        """Otherwise all is in its own folders, which go as a whole."""
        watch = self._subject.watch
        if self._subject.abilities.is_disposable:
            return False
        return not (watch and watch.is_complete) or watch.wrote_outside or bool(watch.servers)

    async def _erase(self, account: Account) -> None:
        methods = self._subject.abilities.methods
        if "clean_up" in methods:
            await self._subject.call(account.id, "clean_up")
            return
        if "delete_user" in methods and self.may_erase_widely:
            await self._subject.call(account.id, "delete_user")
            return
        errors = []
        for (method, id), is_live in account.removals.items():
            try:
                is_barred = method == "delete_conversation" and not self.may_erase_widely
                if method not in methods or is_barred:
                    raise EpisodeError(f"It has no {method} that this run may call.")
                await self._subject.call(account.id, method, id)
            except EpisodeError as error:  # It may refuse an id that it no longer knows.
                if is_live:
                    errors.append(str(error))
        if errors:
            raise EpisodeError(errors[0])

    def _write(self, note: _Note) -> None:
        if self._subject.abilities.is_disposable:
            return
        try:
            if self._ledger is None:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._ledger = self._path.open("ab", buffering=0)
                fcntl.flock(self._ledger, fcntl.LOCK_EX)
            self._ledger.write(msgspec.json.encode(note) + b"\n")
        except OSError as error:
            raise InputError(
                f"Can't note this run's users in {self._folder}: {error.strerror}. Set "
                "ADB_STATE_DIR to a folder that can be written."
            ) from None


def _read(path: Path, ledger: BinaryIO) -> Iterator[Account]:
    """Yield the users that a ledger has not seen removed. Name what can't be read of it."""
    accounts: dict[str, Account] = {}
    damaged = []
    for line in filter(bytes.strip, ledger):
        try:
            note = msgspec.json.decode(line, type=_Note)
        except (msgspec.DecodeError, UnicodeDecodeError):
            damaged.append(line)
            continue
        # Whatever the file says, only our own users are ever removed.
        if not _USER.fullmatch(note.user) or note.method not in ("", *REMOVALS):
            damaged.append(line)
        elif note.removed:
            accounts.pop(note.user, None)
        else:
            account = accounts.setdefault(note.user, Account(note.user, is_adopted=True))
            if note.method:
                account.removals[note.method, note.id] = False
    if damaged:
        kept = path.with_suffix(".damaged")
        kept.write_bytes(b"".join(damaged))
        users = dict.fromkeys(_USER.findall(b"".join(damaged).decode(errors="replace")))
        log.warning(
            "%d lines of an earlier run's list of users can't be read, so what they name may be "
            "left in the memory (%s). They are kept in %s. Our users' ids start with adb-.",
            *(len(damaged), ", ".join(list(users)[:_NAMED]) or "no id is legible", kept),
        )
    yield from accounts.values()
