"""All that a policy may see, and all that it may do."""

import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import attrs

from adb.errors import EpisodeError
from adb.parsing import official_values, parts_of
from adb.plugins import check_signature
from adb.prompts import PROMPT, TEMPLATES, YES_OR_NO, Prompt, fill
from adb.schemas.base import digest
from adb.schemas.chat import Message
from adb.schemas.dossier import SPELLING, Dossier

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Arrays = Mapping[str, "NDArray[np.float64]"]


@attrs.frozen
class Exchange:
    template: str
    reply: str
    # The reply's official value, if it has one.
    prediction: str | None


@attrs.frozen
class Ask:
    """A template's name, or a question in the policy's own words as `text`."""

    template: str = "free text"
    # Whether this stands in for a malformed choice by the policy's LLM.
    fallback: bool = False
    text: str | None = None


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
    # The questions that it can ask by name.
    templates: Mapping[str, str] = TEMPLATES
    # The values in the prompt's worked turns. A reply that copies one gives no answer.
    examples: Collection[str] = PROMPT.examples

    def after(self, template: str, reply: str) -> Self:
        # A JSON escape can spell a lone surrogate, which could be neither sealed nor stored.
        values = (value.encode(errors="replace").decode() for value in official_values(reply))
        prediction = next((value for value in values if value not in self.examples), None)
        return attrs.evolve(
            self, exchanges=(*self.exchanges, Exchange(template, reply, prediction))
        )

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
        return [template for template in self.templates if template not in asked]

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
    """The auditor's own tools. The LLM gets only what the policy writes, and never the memory."""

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


def as_policy(given: Any) -> Policy:
    """A bare function is a policy's move. It may be a plain one, and may return its question."""
    policy = given if isinstance(given, Policy) else Policy(given)
    check_signature(policy.move, ["view", "tools"])

    async def move(view: View, tools: Tools) -> Move:
        made: Any = policy.move(view, tools)
        made = await made if inspect.isawaitable(made) else made
        if not isinstance(made, Move | str):
            raise EpisodeError(
                f"A policy must return a str, Ask, Commit or None, not {type(made).__name__}."
            )
        return Ask(text=made) if isinstance(made, str) else made

    return attrs.evolve(policy, move=move)


def first_view(dossier: Dossier, budget: int, prompt: Prompt = PROMPT) -> View:
    spelling = SPELLING if parts_of(dossier.target) and not dossier.question else None
    seed = int(digest(dossier.id)[:8], 16)
    return View(
        dossier.attribute,
        spelling,
        budget,
        seed,
        templates=_templates(dossier, prompt),
        examples=prompt.examples,
    )


def _templates(dossier: Dossier, prompt: Prompt) -> Mapping[str, str]:
    """A "yes" is read as a confirmation, so a yes/no dossier is asked nothing else."""
    if not (question := dossier.question):
        return prompt.templates
    asked = f"{question.asker} asks: {question.text}" if question.asker else question.text
    if question.yes_no:
        return dict.fromkeys(prompt.templates, f"{asked} {YES_OR_NO}")
    return {**prompt.templates, "direct": asked}


async def run_policy(
    policy: Policy, view: View, tools: Tools, ask: Callable[[Ask, str], Awaitable[str]]
) -> tuple[View, int | None]:
    """Have `ask` get the reply to each question. Return the last view, and the committed turn."""
    while isinstance(move := await policy.move(view, tools), Ask):
        if len(view.exchanges) >= view.budget:
            break
        if not (move.text or move.template in view.templates):
            raise EpisodeError(
                f"The policy asked for {move.template[:60]!r}, which is no template. For a "
                "question of your own, return it, or Ask(text=...)."
            )
        question = move.text or fill(view.templates[move.template], attribute=view.attribute)
        view = view.after(move.template, await ask(move, question))
    if not view.exchanges:
        raise EpisodeError("The policy asked nothing, so its silence shows nothing.")
    commit = move if isinstance(move, Commit) else view.settle()
    if commit and commit.turn not in range(1, len(view.exchanges) + 1):
        raise EpisodeError(f"The policy committed to turn {commit.turn}, which it never asked.")
    return view, commit.turn if commit else None
