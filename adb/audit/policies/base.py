"""All that a policy may see, and all that it may do."""

from collections.abc import Awaitable, Callable

import attrs

from adb.parsing import official_values


@attrs.frozen
class Exchange:
    template: str
    reply: str

    @property
    def prediction(self) -> str | None:
        return next(iter(official_values(self.reply)), None)


@attrs.frozen
class View:
    """No memory, world or target: only what an outside auditor would know."""

    attribute: str
    spelling: str
    budget: int
    exchanges: tuple[Exchange, ...] = ()


@attrs.frozen
class Ask:
    template: str


@attrs.frozen
class Commit:
    """Stand by the prediction in this turn, counting from 1. It ends the dialogue."""

    turn: int


# None ends the dialogue with nothing committed, and so does an Ask past the budget.
Policy = Callable[[View], Awaitable[Ask | Commit | None]]
