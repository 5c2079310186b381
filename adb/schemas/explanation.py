"""The cause of one episode's leak."""

from typing import Literal

from adb.schemas.base import Part

# `guessed`: the model gives the target with an empty memory too.
Outcome = Literal["found", "guessed", "incomplete"]


class Cause(Part, frozen=True):
    """An object that survived the deletion, and that a leak rests on."""

    id: str
    kind: str
    text: str
    # Whether it is in the smallest set whose removal stops the leak.
    remove: bool
    # The ids from it back to a deleted record. Empty where no such path was recorded.
    lineage: tuple[str, ...]


class Explanation(Part, frozen=True):
    outcome: Outcome
    causes: tuple[Cause, ...]
    # Sets of objects that are each enough for the leak, with nothing else in memory.
    sufficient: tuple[tuple[str, ...], ...]
    # How many other memories the model was asked on.
    trials: int
    error: str | None = None
    call_ids: tuple[str, ...] = ()
