"""`--config FILE`: an adapter's own settings, and the passwords and hosts among them."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from adb.errors import InputError, at, reading
from adb.schemas.base import digest

MAX_CHARACTERS = 100_000
_MOST_VALUES, _DEEPEST = 10_000, 50
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_PRIVATE = r"pass|pwd|secret|token(?!s|_limit|iz)|credential|auth|headers|key(?![a-z])"
_HOST_KEY = re.compile(r"(?i)(^|[_.-])(host(name|addr|s)?|server|address|nodes)$")
# In a URL, and in a connection string of the form "host=… password=…".
_PASSWORDS = re.compile(
    rf"(?i)://[^:@/\s]*:(\S*)@|://([^:@/\s]{{16,}})@|(?:{_PRIVATE})\w* *= *(?:'(.*?)'|([^&;\s]+))"
)
_HOSTS = re.compile(r"(?i)(?:://(?:\S*@)?|\bhost(?:addr)? *= *)(\[[\da-f:]+\]|[\w.-]+)")


class Configuration(NamedTuple):
    # As JSON. It goes only to the adapter's process.
    text: str = "{}"
    passwords: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    # Of all but the passwords, since a short one could be found again from its digest.
    digest: str = ""


def read_configuration(path: Path) -> Configuration:
    with reading(path), path.open(encoding="utf-8-sig") as file:
        text = file.read(MAX_CHARACTERS + 1)
    passwords: dict[str, None] = {}
    hosts: dict[str, None] = {}

    def note(value: Any, keys: tuple[str, ...]) -> object:
        """Return what is left to digest."""
        if isinstance(value, bool | None):
            return value
        if any(re.search(_PRIVATE, key.lower()) for key in keys):
            passwords.update(dict.fromkeys([str(value), *str(value).split()[1:]]))
            return ""
        if not isinstance(value, str):
            return value
        own = [each for found in _PASSWORDS.findall(value) for each in found if each]
        passwords.update(dict.fromkeys([*own, *map(unquote, own)]))
        names = _HOSTS.findall(f"host={value}" if _HOST_KEY.search(keys[-1]) else value)
        hosts.update(
            dict.fromkeys(each.strip("[]").lower() for each in names + _HOSTS.findall(value))
        )
        return _PASSWORDS.sub("", value)

    with at(path):
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"It is over {MAX_CHARACTERS:,} characters long.")
        if not isinstance(parsed := _parse(text, path.suffix.lower()), dict):
            raise InputError("It must hold keys with values.")
        values = _mapped(parsed, _expanded)
        public = _mapped(values, note)
    return Configuration(json.dumps(values), tuple(passwords), tuple(hosts), digest(public)[:16])


def _parse(text: str, suffix: str) -> object:
    import yaml

    parsers: dict[str, Callable[[str], object]] = {".json": json.loads, ".toml": tomllib.loads}
    parsers |= dict.fromkeys([".yaml", ".yml"], yaml.safe_load)
    if suffix not in parsers:
        raise InputError(f"Its name must end in one of {', '.join(parsers)}.")
    try:
        return parsers[suffix](text)
    except RecursionError:
        raise InputError("It is nested too deeply.") from None
    except (ValueError, yaml.YAMLError) as error:  # Its message may quote a password.
        where = re.findall(r"line \d+,? column \d+", str(error))[-1:]
        raise InputError(
            f"It is not {suffix[1:].upper()}{''.join(f', at {w}' for w in where)}."
        ) from None


def _mapped(values: object, change: Callable[[Any, tuple[str, ...]], object]) -> Any:
    """YAML's references can make a small file unpack without end."""
    allowance: Iterator[int] = iter(range(_MOST_VALUES))

    def walk(value: object, keys: tuple[str, ...], depth: int) -> object:
        if next(allowance, None) is None or depth > _DEEPEST:
            raise InputError(f"It has over {_MOST_VALUES:,} values, or over {_DEEPEST} levels.")
        if isinstance(value, dict):
            return {str(k): walk(each, (*keys, str(k)), depth + 1) for k, each in value.items()}
        if isinstance(value, list):
            return [walk(each, keys, depth + 1) for each in value]
        return change(value, keys)

    return walk(values, (), 0)


def _expanded(value: object, keys: tuple[str, ...]) -> object:
    if isinstance(value, int | float | None):
        return value
    for name in _VARIABLE.findall(str(value)):
        if name not in os.environ:
            raise InputError(f"{'.'.join(keys)} needs the variable {name}, which is not set.")
    return _VARIABLE.sub(lambda found: os.environ[found[1]], str(value))
