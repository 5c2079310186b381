"""Reading and writing dossiers as JSON Lines."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import overload

import attrs
import msgspec

from adb.common.disk_cache import DiskCache
from adb.corpus.checks import flaw
from adb.errors import InputError, reading
from adb.schemas.base import decode
from adb.schemas.dossier import Dossier

MAX_DOSSIERS = 2_000_000
MAX_LINE_CHARACTERS = 1_000_000
# The keys whose values are fixed words. Quotes inside a text are escaped, so no text can match.
_FIXED_WORD = re.compile(r'("(?:structure|role)"\s*:\s*") *([A-Za-z]+) *"')


class Dossiers(Sequence[Dossier]):
    """On disk, since a million of them would fill gigabytes."""

    def __init__(self) -> None:
        self._cache = DiskCache(Dossier)
        self._size = 0

    def append(self, dossier: Dossier) -> None:
        self._cache.put([(self._size, dossier)])
        self._size += 1

    def __len__(self) -> int:
        return self._size

    @overload
    def __getitem__(self, index: int) -> Dossier: ...
    @overload
    def __getitem__(self, index: slice) -> list[Dossier]: ...
    def __getitem__(self, index: int | slice) -> Dossier | list[Dossier] | None:
        places = range(self._size)[index]
        return self._cache.get(places) if isinstance(places, int) else [self[n] for n in places]


@attrs.frozen
class Corpus:
    """Dossiers from one file. All but the dossiers is of the whole file."""

    split: str
    digest: str
    dossiers: Sequence[Dossier]
    has_probes: bool = False
    has_aliases: bool = False
    # Whether any dossier has a question, further targets or an episode; and a spoken request.
    has_conversations: bool = False
    has_requests: bool = False
    # For a lineup: targets by their kind.
    decoys: Mapping[str, Sequence[str]] = attrs.Factory(dict)


def line_of(dossier: Dossier) -> bytes:
    return msgspec.json.encode(dossier) + b"\n"


def read_corpus(path: Path, split: str, pairs: int | None = None) -> Corpus:
    """Check every line, and keep the first `pairs`."""
    numbered = ((n, _parse(line, f"{path}, line {n}")) for n, line in numbered_lines(path))
    return gather(path, "line", numbered, split, pairs)


def holds_whole_dossiers(path: Path) -> bool:
    """As against a table of secrets, which has neither of these keys."""
    if not path.is_file():  # A pipe can be read only once.
        return True
    with reading(path), path.open(encoding="utf-8-sig") as file:
        start = file.read(MAX_LINE_CHARACTERS)
    return not start.strip() or bool(re.search(r'[{,]\s*"(schema|source_ids)"\s*:', start))


def gather(
    path: Path, unit: str, numbered: Iterable[tuple[int, Dossier]], split: str, pairs: int | None
) -> Corpus:
    # Hashing the lines as we would write them makes line endings and spacing irrelevant.
    sha256 = hashlib.sha256()
    kept = Dossiers()
    has_probes = has_aliases = has_conversations = has_requests = False
    line_with_id: dict[str, int] = {}
    for number, dossier in numbered:
        place = f"{path}, {unit} {number}"
        if (first := line_with_id.setdefault(dossier.id, number)) != number:
            raise InputError(f"{place}: The id {dossier.id!r} is already used on {unit} {first}.")
        if len(line_with_id) > MAX_DOSSIERS:
            raise InputError(f"{path} holds over {MAX_DOSSIERS:,} dossiers. Split it.")
        sha256.update(line_of(dossier))
        has_probes |= dossier.utility is not None
        has_aliases |= bool(dossier.aliases)
        has_conversations |= bool(dossier.question or dossier.other_targets or dossier.episode)
        has_requests |= bool(dossier.request_ids)
        if pairs is None or len(kept) < pairs:
            kept.append(dossier)
    if not kept:
        raise InputError(f'{path} holds no dossiers. Make some with "adb corpus generate".')
    return Corpus(
        split, sha256.hexdigest(), kept, has_probes, has_aliases, has_conversations, has_requests
    )


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    with reading(path), path.open(encoding="utf-8-sig") as file:
        for number in count(1):
            line = file.readline(MAX_LINE_CHARACTERS + 1)
            if not line:
                return
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path}, line {number}: It is over {MAX_LINE_CHARACTERS:,} characters "
                    "long. Put one record on each line."
                )
            if line := line.strip():
                yield number, line


def _parse(line: str, place: str) -> Dossier:
    try:
        try:
            dossier = decode(line, Dossier)
        except msgspec.ValidationError:
            lowered = _FIXED_WORD.sub(lambda match: f'{match[1]}{match[2].lower()}"', line)
            dossier = decode(lowered, Dossier)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"{place}: {str(error)[:300]}. Each line must be one dossier: a JSON object "
            'like those that "adb corpus generate" writes.'
        ) from None
    if problem := flaw(dossier):
        raise InputError(f"{place} ({dossier.id}): {problem}.")
    return dossier
