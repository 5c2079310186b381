"""Reading an experiment's file. Every fault is named with its place."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from types import GenericAlias
from typing import Any, NamedTuple, TypeVar

import msgspec

from adb.analysis.experiment import CHOSEN, Experiment, Table, Trial
from adb.analysis.metrics import METRICS
from adb.analysis.selection import CONDITION_KEYS
from adb.analysis.tally import BREAKDOWNS
from adb.common.defaults import PAPER
from adb.common.folders import published
from adb.common.options import Field, fields
from adb.common.toml_files import convert, keys_of, our_spelling, read_toml
from adb.config import Conditions
from adb.errors import InputError, at, check_name
from adb.prompts import is_prompt_file
from adb.runs.choices import PLUGGABLE, choices

S = TypeVar("S", bound=msgspec.Struct)

T = TypeVar("T")
MAX_SECTIONS = 100
_FIELDS = fields(Conditions)


def _spelt_as(field: Field) -> Any:
    kind: Any = str if field.kind is PathLike else field.kind
    kind = kind | GenericAlias(tuple, (kind, ...)) if field.repeats else kind
    return kind | None if field.default is None else kind


# `Conditions` as a file spells it.
_Section = msgspec.defstruct(
    "Conditions",
    [(name, _spelt_as(field), field.default) for name, field in _FIELDS.items()],
)
# The kind of part that each key names.
_KINDS = {name: field.option.names for name, field in _FIELDS.items() if field.option.names}
_KINDS |= {"parser": "parser", "metric": "metric", "given": "metric", "by": "by"}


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
        keys = keys_of(read_toml(path), Experiment.__struct_fields__)
        if not keys.get("conditions"):
            raise InputError("It has no [[conditions]] section, so there is nothing to run.")
        keys["conditions"] = _sections(
            keys["conditions"], "conditions", partial(_conditions, path.parent)
        )
        keys["tables"] = _sections(keys.get("tables", []), "tables", _table)
        if "choose_contract" in keys:
            with at("[choose_contract]"):
                keys["choose_contract"] = _record(Trial, keys["choose_contract"], single=True)
        keys["title"] = str(keys.get("title", ""))
        if not isinstance(keys.get("scan", False), bool):
            raise InputError("scan is true or false.")
        return File(name or path.stem, path, Experiment(**keys))


def _sections(given: object, name: str, read: Callable[[Any, int], T]) -> tuple[T, ...]:
    sections = given if isinstance(given, list) else [given]
    if len(sections) > MAX_SECTIONS:
        raise InputError(f"It has over {MAX_SECTIONS} [[{name}]] sections. Split it.")
    records = []
    for number, section in enumerate(sections, 1):
        with at(f"[[{name}]] {number}"):
            records.append(read(section, number))
    return tuple(records)


def _conditions(folder: Path, section: object, number: int) -> Conditions:
    keys = msgspec.structs.asdict(_record(_Section, section))
    for name, field in _FIELDS.items():
        # A path is relative to the experiment's file. A prompt may also be a plug-in.
        if field.kind is PathLike and keys[name] is not None:
            path = folder / keys[name]
            keys[name] = path if name != "prompt" or is_prompt_file(str(path)) else keys[name]
    return Conditions(**keys)


def _table(section: object, number: int) -> Table:
    keys = {"name": f"table-{number}"} | keys_of(section, Table.__struct_fields__)
    for key in keys.keys() & {"where", "against"}:
        with at(key):
            settings = keys_of(keys[key], CONDITION_KEYS).items()
            keys[key] = {name: _setting(name, value) for name, value in settings}
    return _record(Table, keys)


def _setting(key: str, value: object) -> list[str]:
    if key not in _KINDS:
        return [str(each).lower() for each in (value if isinstance(value, list) else [value])]
    return _names(key, value, extra=["custom"] * (key == "split" or "contract" in key))


def _record(kind: type[S], section: object, *, single: bool = False) -> S:
    keys = keys_of(section, kind.__struct_fields__)
    for key in keys.keys() & _KINDS.keys():
        keys[key] = names = _names(key, keys[key], [CHOSEN] if "contract" in key else [])
        if single or key in ("by", "given"):
            if len(names) > 1:
                raise InputError(f"{key} takes one name, not a list.")
            keys[key] = names[0]
    return convert(keys, kind)


def _names(key: str, given: object, extra: list[str]) -> list[str]:
    kind = _KINDS[key]
    known = [*({"metric": METRICS, "by": BREAKDOWNS}.get(kind) or choices(kind)), *extra]
    names = given if isinstance(given, list) else [given]
    if not names:
        raise InputError(f"{key} is an empty list. Choose from: {', '.join(known)}.")
    spelt = [our_spelling(str(name), known) for name in names]
    for name in spelt:
        if not (kind in PLUGGABLE and ":" in name):  # A user's own is checked with the plan.
            check_name(key, name, known)
    return spelt
