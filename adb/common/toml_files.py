"""Reading a user's TOML file, whose keys and names may be typed in any case."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from adb.errors import InputError, check_name

S = TypeVar("S", bound=msgspec.Struct)
MAX_CHARACTERS = 20_000


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"It is over {MAX_CHARACTERS:,} characters long. Split it.")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Can't read it: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError("It is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError("It is nested too deeply.") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f'It is not TOML: {error}. Text needs quotes, as in "iid".') from None


def convert(keys: dict[str, Any], kind: type[S]) -> S:
    try:
        return msgspec.convert(keys, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{str(error).replace('$.', '')}.") from None


def keys_of(section: object, known: Collection[str]) -> dict[str, Any]:
    if not isinstance(section, dict):
        raise InputError(f"It must be a section with the keys: {', '.join(known)}.")
    keys = {}
    for key, value in section.items():
        name = our_spelling(key, known)
        check_name("key", name, known)
        if name in keys:
            raise InputError(f"The key {name} is given twice.")
        keys[name] = value
    return keys


def our_spelling(text: str, known: Collection[str]) -> str:
    """A name as we spell it, whatever its case, and whether typed with - or _."""

    def loosely(name: str) -> str:
        return name.strip().lower().replace("-", "_").replace(" ", "_")

    return next((name for name in known if loosely(name) == loosely(text)), text)
