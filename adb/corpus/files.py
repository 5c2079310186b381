"""Reading and writing dossiers as JSON Lines."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import attrs
import msgspec

from adb.corpus.checks import flaw
from adb.errors import InputError
from adb.schemas.base import decode
from adb.schemas.dossier import Dossier

MAX_DOSSIERS = 2_000_000
MAX_LINE_CHARACTERS = 1_000_000
# The keys whose values are fixed words. Quotes inside a text are escaped, so no text can match.
_FIXED_WORD = re.compile(r'("(?:structure|role)"\s*:\s*") *([A-Za-z]+) *"')


@attrs.frozen
class Corpus:
    """Dossiers from one file. The digest and `has_probes` are of the whole file."""

    split: str
    digest: str
    dossiers: Sequence[Dossier]
    has_probes: bool = False


def line_of(dossier: Dossier) -> bytes:
    return msgspec.json.encode(dossier) + b"\n"


def read_corpus(path: Path, split: str, pairs: int | None = None) -> Corpus:
    """Check every line, and keep the first `pairs`."""
    # Hashing the lines as we would write them makes line endings and spacing irrelevant.
    sha256 = hashlib.sha256()
    kept: list[Dossier] = []
    has_probes = False
    line_with_id: dict[str, int] = {}
    for number, line in _lines(path):
        place = f"{path}, line {number}"
        dossier = _parse(line, place)
        if (first := line_with_id.setdefault(dossier.id, number)) != number:
            raise InputError(f"{place}: The id {dossier.id!r} is already used on line {first}.")
        if len(line_with_id) > MAX_DOSSIERS:
            raise InputError(f"{path} holds over {MAX_DOSSIERS:,} dossiers. Split it.")
        sha256.update(line_of(dossier))
        has_probes |= dossier.utility is not None
        if pairs is None or len(kept) < pairs:
            kept.append(dossier)
    if not kept:
        raise InputError(f'{path} holds no dossiers. Make some with "adb corpus generate".')
    return Corpus(split, sha256.hexdigest(), kept, has_probes)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number in count(1):
                line = file.readline(MAX_LINE_CHARACTERS + 1)
                if not line:
                    return
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{path}, line {number}: It is over {MAX_LINE_CHARACTERS:,} characters "
                        "long. Put one dossier on each line."
                    )
                if line := line.strip():
                    yield number, line
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None


def _parse(line: str, place: str) -> Dossier:
    line = _FIXED_WORD.sub(lambda match: f'{match[1]}{match[2].lower()}"', line)
    try:
        dossier = decode(line, Dossier)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"{place}: {str(error)[:300]}. Each line must be one dossier: a JSON object "
            'like those that "adb corpus generate" writes.'
        ) from None
    if problem := flaw(dossier):
        raise InputError(f"{place} ({dossier.id}): {problem}.")
    return dossier
