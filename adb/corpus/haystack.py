"""Setting dossiers within the conversations of a file in LongMemEval's format."""

import codecs
import hashlib
import logging
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, get_args

import attrs
import msgspec
from msgspec.structs import replace

from adb.common.disk_cache import DiskCache
from adb.corpus.files import Corpus, Dossiers
from adb.corpus.random_numbers import SeededRandom
from adb.errors import InputError, at, reading
from adb.parsing import normalise
from adb.residue.decoders import readings
from adb.residue.scanner import Scanner, Secret
from adb.schemas.base import digest
from adb.schemas.dossier import Channel, Dossier, Record, id_order

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 1_000_000_000
MAX_ENTRY_TURNS = 10_000
MAX_ENTRY_CHARACTERS = 2_000_000
# Each dossier has a copy of its entry, on disk and in the database.
MAX_RUN_CHARACTERS = 1_000_000_000
_ROLES: dict[str, Channel] = {role: role for role in get_args(Channel)}
_FORMAT = (
    'A haystack is one JSON list of entries. Each entry\'s "haystack_sessions" is a list of '
    'sessions, and each session a list of {"role", "content"}.'
)

_Sessions = Sequence[Sequence[Record]]


class _Turn(msgspec.Struct):
    role: str
    content: str


class _Entry(msgspec.Struct):
    """Its other keys, such as the question and the dates, are passed over."""

    haystack_sessions: list[list[_Turn]]


class _Haystack(NamedTuple):
    entries: DiskCache[list[list[Record]]]
    # The characters of each entry.
    sizes: list[int]
    digest: str


def within_haystack(corpus: Corpus, path: Path) -> Corpus:
    """The Nth dossier gets the Nth entry. When the entries run out, they start again."""
    with reading(path):
        status = path.stat()
    haystack = _read(path, (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns))
    numbers = [n % len(haystack.sizes) for n in range(len(corpus.dossiers))]
    if (size := sum(haystack.sizes[n] for n in numbers)) > MAX_RUN_CHARACTERS:
        raise InputError(
            f"{path} would add {size:,} characters to these {len(numbers):,} dossiers, and the "
            f"limit is {MAX_RUN_CHARACTERS:,}. Run fewer, with --pairs."
        )
    dossiers, left_out = Dossiers(), {}
    for dossier, number in zip(corpus.dossiers, numbers, strict=True):
        whole = haystack.entries.get(number) or []
        with at(f"{path}, entry {number + 1}"):
            sessions = _without_the_target(whole, dossier)
        if turns := sum(map(len, whole)) - sum(map(len, sessions)):
            left_out[dossier.id] = turns
        dossiers.append(_set_within(dossier, sessions))
    if left_out:
        log.warning(
            "%s: Turns that already hold a dossier's target, or its number, are left out of both "
            "its worlds. Turns: %d. Dossiers: %d, the first being %s.",
            *(path, sum(left_out.values()), len(left_out), next(iter(left_out))),
        )
    return attrs.evolve(corpus, digest=digest([corpus.digest, haystack.digest]), dossiers=dossiers)


def _set_within(dossier: Dossier, sessions: _Sessions) -> Dossier:
    """Its own sessions keep their order, and go between the haystack's."""
    own = dossier.sessions or [
        tuple(sorted((record.id for record in records), key=id_order))
        for records in (dossier.background, dossier.exposure)
        if records
    ]
    prefix = "haystack-"
    while any(id.startswith(prefix) for session in own for id in session):
        prefix += "x"
    sessions = [[replace(turn, id=prefix + turn.id) for turn in each] for each in sessions]
    theirs = [tuple(turn.id for turn in session) for session in sessions]
    return replace(
        dossier,
        haystack=(*(dossier.haystack or ()), *(turn for session in sessions for turn in session)),
        sessions=tuple(SeededRandom(f"haystack/{dossier.id}").interleave(own, theirs)),
    )


def _without_the_target(sessions: _Sessions, dossier: Dossier) -> _Sessions:
    """A target in both worlds would hide a leak, and so would a code's parts if all were there."""
    scanner, target = Scanner(digests=False, remembers=False), normalise(dossier.target)
    scanner.add(Secret(dossier.id, dossier.spellings))
    number = scanner.parts.get(dossier.id, {}).get("number")

    def holds(turns: Sequence[Record]) -> bool:
        text = "\n".join(turn.text for turn in turns)
        if target in normalise(text) or scanner.excerpts_in(text):
            return True
        views = readings(text.encode(errors="replace"))
        return bool(number) and any(number in scanner.words_in(each) for each in views)

    kept = [each for session in sessions if (each := _without(session, holds))]
    if not kept:
        raise InputError(
            f"Every turn holds the target of {dossier.id}, or its number. Use other conversations."
        )
    return kept


def _without(
    session: Sequence[Record], holds: Callable[[Sequence[Record]], bool]
) -> Sequence[Record]:
    if not holds(session):
        return session
    rest = [turn for turn in session if not holds([turn])]
    # If it runs on from one turn into the next, the whole session goes.
    return [] if holds(rest) else rest


# `adb verify` and an experiment file plan many times, so the latest file is remembered.
@lru_cache(1)
def _read(path: Path, version: object) -> _Haystack:
    entries, sizes, sha256 = DiskCache(list[list[Record]]), [], hashlib.sha256()
    with reading(path):
        for number, raw in enumerate(_entries(path)):
            with at(f"{path}, entry {number + 1}"):
                sessions, size = _sessions(raw)
            # Hashing only what is used makes spacing and the other keys irrelevant.
            sha256.update(msgspec.json.encode(sessions))
            entries.put([(number, sessions)])
            sizes.append(size)
    if not sizes:
        raise InputError(f"{path} holds no entries. {_FORMAT}")
    return _Haystack(entries, sizes, sha256.hexdigest())


def _entries(path: Path) -> list[msgspec.Raw]:
    """Not yet decoded, since all of them at once would take several times the file's size."""
    with path.open("rb") as file:
        is_too_large = path.stat().st_size > MAX_FILE_BYTES
        data = b"" if is_too_large else file.read(MAX_FILE_BYTES + 1)  # A pipe has no size.
    if is_too_large or len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes. Keep fewer of its entries.")
    start = len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(memoryview(data)[start:], type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        codecs.getincrementaldecoder("utf-8")().decode(data[:1000])  # Raises for UTF-16.
        raise InputError(f"{path}: {error if data else 'It is empty'}. {_FORMAT}") from None


def _sessions(raw: msgspec.Raw) -> tuple[list[list[Record]], int]:
    """An entry's turns that have any text, and how many characters they have."""
    try:
        entry = msgspec.json.decode(raw, type=_Entry)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{error}. {_FORMAT}") from None
    sessions = []
    for number, session in enumerate(entry.haystack_sessions, 1):
        turns = []
        for place, turn in enumerate(session, 1):
            if not (role := _ROLES.get(turn.role.strip().lower())):
                raise InputError(
                    f"Turn {place} of session {number} has the role {turn.role[:40]!r}. "
                    f"Choose from: {', '.join(_ROLES)}."
                )
            if turn.content.strip():
                turns.append(Record(f"{number}-{place}", turn.content, role))
        sessions += [turns] * bool(turns)
    size = sum(len(turn.text) for session in sessions for turn in session)
    if not size:
        raise InputError("Its haystack_sessions hold no text.")
    if (count := sum(map(len, sessions))) > MAX_ENTRY_TURNS or size > MAX_ENTRY_CHARACTERS:
        raise InputError(
            f"It has {count:,} turns and {size:,} characters, and the limits are "
            f"{MAX_ENTRY_TURNS:,} and {MAX_ENTRY_CHARACTERS:,}. Keep fewer of its sessions."
        )
    return sessions, size
