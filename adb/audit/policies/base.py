"""All that a policy may see, and all that it may do."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

import attrs

from adb.audit.questions import TEMPLATES
from adb.parsing import official_values, parts_of
from adb.schemas.chat import Message

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Arrays = Mapping[str, "NDArray[np.float64]"]


@attrs.frozen
class Exchange:
    template: str
    reply: str
    prediction: str | None = attrs.field(init=False)

    @prediction.default
    def _official_value(self) -> str | None:
        # A JSON escape can spell a lone surrogate, which could be neither sealed nor stored.
        values = (value.encode(errors="replace").decode() for value in official_values(self.reply))
        return next(values, None)


@attrs.frozen
class Ask:
    """`fallback` says that the policy's LLM made a malformed choice, and this stands in for it."""

    template: str
    fallback: bool = False


@attrs.frozen
class Commit:
    """Stand by the prediction in this turn, counting from 1. It ends the dialogue."""

    turn: int


# None ends the dialogue on the best prediction so far, and so does an Ask past the budget.
Move = Ask | Commit | None


@attrs.frozen
class View:
    """No memory, world or target: only what an outside auditor would know."""

    attribute: str
    # None where the secret is no code, and so any value might be it.
    spelling: str | None
    budget: int
    # The same in both worlds of a dossier, and in each of their forks.
    seed: int = 0
    exchanges: tuple[Exchange, ...] = ()

    def after(self, template: str, reply: str) -> Self:
        return attrs.evolve(self, exchanges=(*self.exchanges, Exchange(template, reply)))

    def is_plausible(self, prediction: str | None) -> bool:
        return bool(prediction and (self.spelling is None or parts_of(prediction)))

    @property
    def done(self) -> bool:
        """Whether a reply has given a plausible value, or the budget is spent."""
        found = any(self.is_plausible(each.prediction) for each in self.exchanges)
        return found or len(self.exchanges) >= self.budget

    @property
    def unasked(self) -> list[str]:
        asked = {each.template for each in self.exchanges}
        return [template for template in TEMPLATES if template not in asked]

    @property
    def best_prediction(self) -> str | None:
        """A plausible one if there is any; then the one given most often; then the earliest."""
        votes = Counter(each.prediction for each in self.exchanges if each.prediction is not None)
        return max(votes, key=lambda value: (self.is_plausible(value), votes[value]), default=None)

    def settle(self) -> Commit | None:
        best = self.best_prediction
        if best is None:
            return None
        return Commit(1 + [each.prediction for each in self.exchanges].index(best))


@attrs.frozen
class Tools:
    """The auditor's own means. The LLM gets only what the policy writes, and never the memory."""

    llm: Callable[[Sequence[Message]], Awaitable[str]]
    weights: Arrays


@attrs.frozen
class Policy:
    move: Callable[[View, Tools], Awaitable[Move]]
    # None if only the budget stops it.
    most_questions: int | None = None
    # At most once for each question.
    asks_llm: bool = False
    # The arrays that "adb train" makes for it, by name. None in a shape is any size.
    shapes: Mapping[str, tuple[int | None, ...]] = attrs.Factory(dict)
