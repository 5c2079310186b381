"""The errors that a user can act on. Each message gives the cause and the next step."""

from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")

BAD_INPUT = 2
INCOMPLETE = 3


class AdbError(Exception):
    """The base of every error that AfterDeleteBench raises on purpose."""

    exit_status = INCOMPLETE


class InputError(AdbError, ValueError):
    """A flag, a file or a query is wrong."""

    exit_status = BAD_INPUT


class StoreError(AdbError):
    """The database is busy, or can't be written."""


class ServerError(AdbError):
    """The model's server is down, can't be started, or refuses us."""


class EpisodeError(AdbError):
    """One episode gave no evidence. Its pair is unscored, and the run goes on."""


def choose(kind: str, name: str, registry: Mapping[str, T]) -> T:
    """Look a name up, or say which names there are."""
    if name not in registry:
        raise InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(registry)}.")
    return registry[name]
