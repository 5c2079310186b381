"""Options that are declared once, as fields: their flags, types and limits are read from that."""

from collections.abc import Sequence
from functools import cache
from os import PathLike
from typing import Any, TypeVar, cast, get_args, get_origin

import attrs

from adb.errors import check_range

T = TypeVar("T")


@attrs.frozen
class Option:
    """What a field's type and default don't say. One without help has no flag."""

    help: str = ""
    metavar: str | None = None
    limits: tuple[float, float] | None = None
    # The kind of part that it names, as a key of `adb.runs.choices.CHOICES`.
    names: str | None = None
    # Whether a stored value is part of a condition's id, and whether its label shows it.
    in_id: bool = True
    in_label: bool = True
    unit: str = ""


def option(default: T, *described: Any, **details: Any) -> T:
    return attrs.field(default=default, metadata={Option: Option(*described, **details)})


@attrs.frozen
class Field:
    name: str
    default: Any
    annotation: Any
    option: Option

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    @property
    def repeats(self) -> bool:
        return any(get_origin(each) is Sequence for each in get_args(self.annotation))

    @property
    def kind(self) -> type:
        """The type of one value. A file's is `PathLike`."""
        kinds = get_args(self.annotation) or [self.annotation]
        is_file = not self.repeats and any(get_origin(each) is PathLike for each in kinds)
        return cast(type, PathLike if is_file else kinds[0])


def fields(group: type) -> dict[str, Field]:
    return {
        each.name: Field(each.name, each.default, each.type, each.metadata.get(Option, Option()))
        for each in attrs.fields(group)
    }


@cache
def _limits_of(group: type) -> dict[str, tuple[float, float]]:
    return {name: each.option.limits for name, each in fields(group).items() if each.option.limits}


# The groups are combined by inheritance, which slots would not allow.
@attrs.frozen(kw_only=True, slots=False)
class Group:
    def __attrs_post_init__(self) -> None:
        group: type = type(self)
        for name, limits in _limits_of(group).items():
            for value in listed(getattr(self, name)):
                check_range(name, value, *limits)


def as_in(group: type, name: str) -> Any:
    """Return a field that means what another group's field of this name does."""
    field = fields(group)[name]
    return attrs.field(default=field.default, metadata={Option: field.option})


def listed(given: object) -> list[Any]:
    """One value, several or none, as a list without repeats."""
    if isinstance(given, Sequence) and not isinstance(given, str):
        return list(dict.fromkeys(given))
    return [] if given is None else [given]
