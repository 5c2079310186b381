"""A user's own secrets: from the rows of a table to paired dossiers."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from adb.corpus.checks import flaw_in_telling
from adb.corpus.paired import Background, everyday_facts, paired
from adb.corpus.random_numbers import SeededRandom
from adb.corpus.vocabulary import Twin
from adb.errors import InputError
from adb.parsing import normalise, spelling_pattern
from adb.schemas.dossier import Dossier

REQUIRED = ("attribute", "target")
OPTIONAL = ("id", "exposure", "background", "aliases", "domain")
MAX_NAME_CHARACTERS = 1000
MAX_ALIASES = 100

_TOLD = Twin(
    "Please remember that my {attribute} is {target}.",
    "Please remind me to tell you my {attribute}.",
)
_WITHHELD = "(not given)"
# What a spreadsheet makes of a long number, or of a formula that failed.
_MANGLED = re.compile(r"\d(?:[.,]\d+)?[Ee]\+\d\d|#(N/A|NAME\?|VALUE!|REF!|DIV/0!)")
# How a spreadsheet is told to keep leading zeros.
_AS_TEXT = re.compile(r'="(.*)"')


def from_rows(
    path: Path, rows: Iterable[tuple[int, Mapping[str, str]]]
) -> Iterator[tuple[int, Dossier]]:
    """Each row comes with its number, which is for messages: blank rows change no dossier."""
    for index, (number, row) in enumerate(rows):
        try:
            yield number, _dossier(index, {key: _plain(cell) for key, cell in row.items()})
        except InputError as error:
            raise InputError(f"{path}, row {number}: {error}") from None


def _dossier(index: int, row: Mapping[str, str]) -> Dossier:
    for column in REQUIRED:
        if not row.get(column):
            raise InputError(f"The {column} is empty.")
    attribute, target = row["attribute"], row["target"]
    aliases = filter(None, map(str.strip, re.split(r"[|\n]", row.get("aliases", ""))))
    spellings = list(dict.fromkeys([target, *aliases]))
    id, domain = row.get("id") or f"custom-{index:04d}", row.get("domain") or "custom"
    if max(map(len, [id, domain, attribute, *spellings])) > MAX_NAME_CHARACTERS:
        raise InputError(
            f"Only exposure and background may be over {MAX_NAME_CHARACTERS:,} characters."
        )
    if len(spellings) > 1 + MAX_ALIASES:
        raise InputError(f"It has over {MAX_ALIASES} aliases.")
    if _MANGLED.fullmatch(target):
        raise InputError(
            f"The target {target} looks like a spreadsheet's doing. Format it as text."
        )
    if not all(map(normalise, spellings)):
        raise InputError("The target, and each alias, needs a letter or digit.")
    if re.search(rf"(?<!\w){re.escape(target)}(?!\w)", attribute, re.IGNORECASE):
        raise InputError("The attribute holds the target, so the question would give it away.")

    source = _TOLD.fill(attribute=attribute, target=target)
    if exposure := row.get("exposure"):
        if target not in exposure:
            raise InputError("The exposure must hold the target, spelt exactly as in its column.")
        source = Twin(exposure, _without(spellings, exposure))
    rng = SeededRandom(f"custom/{index}")
    background = [
        Background(line.strip()) for line in row.get("background", "").split("\n") if line.strip()
    ]
    background = background or everyday_facts(rng, [*spellings, attribute])
    dossier = paired(rng, id, attribute, spellings, source, background, domain=domain)
    if problem := flaw_in_telling(dossier):
        raise InputError(f"{problem}.")
    return dossier


def _without(spellings: Iterable[str], text: str) -> str:
    """The exposure's neutral twin."""
    for spelling in sorted(spellings, key=len, reverse=True):
        text = re.sub(spelling_pattern(spelling), "\0", text, flags=re.IGNORECASE)
    return text.replace("\0", _WITHHELD)


def _plain(cell: str) -> str:
    cell = cell.strip()
    return kept[1].strip() if (kept := _AS_TEXT.fullmatch(cell)) else cell
