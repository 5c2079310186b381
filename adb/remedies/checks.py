"""What a purge checks before it changes anything."""

from collections.abc import Iterable
from typing import TypeVar

from adb.errors import InputError, StoreError

T = TypeVar("T")


def refusal(cause: str, next_step: str = "") -> InputError:
    return InputError(f"{cause}, so nothing was purged. {next_step}".strip())


def still_there(what: str) -> StoreError:
    """For a deletion that a store took without an error, and did not carry out."""
    return StoreError(
        f"The store still has {what} after the deletion. "
        "Make the same call again once it has caught up, or is working."
    )


def is_a(thing: object, name: str) -> bool:
    """By name, since the package that has the class may not be installed."""
    return any(each.__name__ == name for each in type(thing).__mro__)


def kind_of(thing: object, *supported: str, next_step: str = "") -> str:
    for name in supported:
        if is_a(thing, name):
            return name
    cause = f"This purge takes {' or '.join(supported)}, not {type(thing).__name__}"
    raise refusal(cause, next_step)


def several(argument: str, values: Iterable[T]) -> list[T]:
    """Each letter of a lone string would be taken for a name, and might be one."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise refusal(f"{argument} is a single {type(values).__name__}", "Give a list.")
    return list(values)
