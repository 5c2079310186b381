"""The errors that a user can act on. Each message gives the cause and the next step."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

GATE_FAILED = 1
BAD_INPUT = 2
INCOMPLETE = 3


class AdbError(Exception):
    """The base of every error that AfterDeleteBench raises on purpose."""

    exit_status = INCOMPLETE


class InputError(AdbError, ValueError):
    """A flag, a file or a query is wrong."""

    exit_status = BAD_INPUT


class ArgumentError(InputError, TypeError):
    """A function was given an argument that it doesn't take, or one of the wrong type."""


class LoadError(InputError):
    """A user's code, or a framework, is missing or broken."""


class StoreError(AdbError):
    """The database is busy, or can't be written."""


class ServerError(AdbError):
    """The model's server is down, can't be started, or refuses us."""


class EpisodeError(AdbError):
    """One episode gave no evidence. Its pair is unscored, and the run goes on."""


def check_name(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(known)}.")


def choose(kind: str, name: str, registry: Mapping[str, T]) -> T:
    """Look a name up, or say which names there are."""
    check_name(kind, name, registry)
    return registry[name]


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(
            f"--{name.replace('_', '-')} must be from {low:,} to {high:,}, not {value}."
        )


@contextmanager
def at(place: object) -> Iterator[None]:
    """Name the place in a user's file that an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Around the reading of a user's text file."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None


@contextmanager
def first_error() -> Iterator[None]:
    """Let one error out of a task group, as if there had been no tasks."""
    try:
        yield
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from None
