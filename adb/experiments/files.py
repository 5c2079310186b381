"""Reading an experiment's file. Every fault is named with its place."""

import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from adb.adapters.sources import NAMES
from adb.analysis.experiment import CHOSEN, Conditions, Experiment, Table, Trial
from adb.analysis.metrics import METRICS
from adb.analysis.selection import CONDITION_KEYS, NOT_NAMES
from adb.analysis.tally import BREAKDOWNS
from adb.audit.contracts import CONTRACTS
from adb.audit.policies import POLICIES
from adb.corpus.splits import SPLITS
from adb.defaults import PAPER
from adb.errors import InputError, check_name
from adb.folders import published
from adb.memory.deletions import DELETIONS
from adb.parsing import PARSER_GROUPS, PARSERS
from adb.schemas.run import WRITES

S = TypeVar("S", bound=msgspec.Struct)

MAX_CHARACTERS = 20_000
MAX_SECTIONS = 100


class File(NamedTuple):
    """The name is what the experiment's results are stored under."""

    name: str
    path: Path
    experiment: Experiment


def paper_file(name: str) -> File:
    check_name("experiment", name, PAPER)
    return read_file(published("analysis") / "experiments" / f"{name}.toml", f"paper/{name}")


def read_file(path: Path, name: str | None = None) -> File:
    with at(path):
        keys = _keys(_load(path), Experiment.__struct_fields__)
        if not keys.get("conditions"):
            raise InputError("It has no [[conditions]] section, so there is nothing to run.")
        keys["conditions"] = _sections(keys["conditions"], "conditions", _conditions)
        keys["tables"] = _sections(keys.get("tables", []), "tables", _table)
        if "choose_contract" in keys:
            with at("[choose_contract]"):
                keys["choose_contract"] = _record(Trial, keys["choose_contract"], single=True)
        return File(name or path.stem, path, _convert(keys, Experiment))


@contextmanager
def at(place: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _load(path: Path) -> dict[str, Any]:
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


def _sections(given: object, name: str, read: Callable[[Any, int], S]) -> list[S]:
    sections = given if isinstance(given, list) else [given]
    if len(sections) > MAX_SECTIONS:
        raise InputError(f"It has over {MAX_SECTIONS} [[{name}]] sections. Split it.")
    records = []
    for number, section in enumerate(sections, 1):
        with at(f"[[{name}]] {number}"):
            records.append(read(section, number))
    return records


def _conditions(section: object, number: int) -> Conditions:
    return _record(Conditions, section)


def _table(section: object, number: int) -> Table:
    keys = {"name": f"table-{number}"} | _keys(section, Table.__struct_fields__)
    for key in keys.keys() & {"where", "against"}:
        with at(key):
            settings = _keys(keys[key], CONDITION_KEYS).items()
            keys[key] = {name: _setting(name, value) for name, value in settings}
    return _record(Table, keys)


def _setting(key: str, value: object) -> list[str]:
    if key in NOT_NAMES:
        return [str(each).lower() for each in (value if isinstance(value, list) else [value])]
    return _names(key, value, extra={"split": ["custom"]}.get(key, []))


def _record(kind: type[S], section: object, *, single: bool = False) -> S:
    keys = _keys(section, kind.__struct_fields__)
    for key in keys.keys() & _choices().keys():
        keys[key] = names = _names(key, keys[key], [CHOSEN] if "contract" in key else [])
        if single or key in ("by", "given"):
            if len(names) > 1:
                raise InputError(f"{key} takes one name, not a list.")
            keys[key] = names[0]
    return _convert(keys, kind)


def _convert(keys: dict[str, Any], kind: type[S]) -> S:
    try:
        return msgspec.convert(keys, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{str(error).replace('$.', '')}.") from None


def _keys(section: object, known: Collection[str]) -> dict[str, Any]:
    if not isinstance(section, dict):
        raise InputError(f"It must be a section with the keys: {', '.join(known)}.")
    keys = {}
    for key, value in section.items():
        name = _spelt(key, known)
        check_name("key", name, known)
        if name in keys:
            raise InputError(f"The key {name} is given twice.")
        keys[name] = value
    return keys


def _names(key: str, given: object, extra: list[str]) -> list[str]:
    known = [*_choices()[key], *extra]
    names = given if isinstance(given, list) else [given]
    if not names:
        raise InputError(f"{key} is an empty list. Choose from: {', '.join(known)}.")
    spelt = [_spelt(str(name), known) for name in names]
    for name in spelt:
        if not (key == "memory" and ":" in name):  # A user's own is checked with the plan.
            check_name(key, name, known)
    return spelt


def _spelt(text: str, known: Collection[str]) -> str:
    """A name as we spell it, whatever its case, and whether typed with - or _."""

    def loosely(name: str) -> str:
        return name.strip().lower().replace("-", "_").replace(" ", "_")

    return next((name for name in known if loosely(name) == loosely(text)), text)


def _choices() -> Mapping[str, Collection[str]]:
    return {
        "split": SPLITS,
        "memory": NAMES,
        "deletion": DELETIONS,
        "policy": POLICIES,
        "contract": CONTRACTS,
        "activation_contract": CONTRACTS,
        "write": WRITES,
        "metric": METRICS,
        "given": METRICS,
        "parser": [*PARSERS, *PARSER_GROUPS],
        "by": BREAKDOWNS,
    }
