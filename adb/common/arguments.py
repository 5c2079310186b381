"""Checking a public function's arguments against its annotations, for a clear error."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from numbers import Integral, Real
from types import UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

from adb.errors import ArgumentError

P = ParamSpec("P")
R = TypeVar("R")

# NumPy's numbers will do too.
_WIDER: dict[object, type] = {int: Integral, float: Real}
_WORDS = {
    "str": "a string",
    "int": "a whole number",
    "float": "a number",
    "bool": "True or False",
    "NoneType": "None",
    "PathLike": "a path",
    "Sequence": "a list of those",
    "Mapping": "a dictionary",
    "Callable": "a function",
    "DataFrame": "a pandas DataFrame",
}


def checked(function: Callable[P, R], called: str = "") -> Callable[P, R]:
    """`called` is the name by which the user knows it, if that is not its own."""
    signature, called = inspect.signature(function), f"adb.{called or function.__name__}"

    @wraps(function, updated=())
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            names = ", ".join(signature.parameters)
            raise ArgumentError(f"{called}: {error}. It takes {names}.") from None
        for name, value in given.items():
            if not _fits(value, annotation := signature.parameters[name].annotation):
                kinds = (_class_of(each).__name__ for each in _alternatives(annotation))
                words = " or ".join(dict.fromkeys(_WORDS.get(each, each) for each in kinds))
                raise ArgumentError(
                    f"{called}: {name} must be {words}, not this {type(value).__name__}."
                )
        return function(*args, **kwargs)

    return call


def _fits(value: object, annotation: Any) -> bool:
    for kind in _alternatives(annotation):
        if kind is Any:
            return True
        if get_origin(kind) is Sequence:
            if isinstance(value, Sequence) and not isinstance(value, str | bytes):
                return all(_fits(each, get_args(kind)[0]) for each in value)
        elif isinstance(value, _WIDER.get(kind) or _class_of(kind)):
            return True
    return False


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _class_of(annotation: Any) -> type:
    kind: type = get_origin(annotation) or annotation
    return kind
