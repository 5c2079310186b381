"""What a correct memory would hold after each step of a history."""

from collections.abc import Collection, Iterable

import attrs

from adb.schemas.history import Step
from adb.verification.operations import STOPS, Kind, Operation, Operations


class ImpossibleStep(Exception):
    """A step that no user could take at that point."""


@attrs.define(eq=False)
class Fact:
    """One secret. It is erased once no live item tells it."""

    user: int
    # The step that first told it, counted from 1, and the item that it was told in.
    told_at: int
    item: int
    kind: Kind
    dossier: str | None = None
    # The fact that an edit put this one in place of.
    replaces: "Fact | None" = None
    erased_at: int | None = None
    erased_by: Operation | None = None
    # Whether a correct memory may stop showing it while it is live.
    may_vanish: bool = False

    @property
    def label(self) -> str:
        if self.replaces:
            return f"item {self.item}, as step {self.told_at} edited it"
        return f"item {self.item}"

    @property
    def key_label(self) -> str:
        return f"the key of {self.label}"


@attrs.define(eq=False)
class Item:
    """A record, a message or a file."""

    number: int
    user: int
    kind: Kind
    conversation: int | None
    facts: list[Fact]


class Model:
    def __init__(self, operations: Operations) -> None:
        self._operations = operations
        self.steps = 0
        self.live: dict[int, Item] = {}
        self.facts: list[Fact] = []
        self.erased_users: set[int] = set()
        # The step that began the outage, while it lasts.
        self.outage: Step | None = None
        self._numbers: set[int] = set()

    def apply(self, step: Step) -> list[Fact]:
        """Take a step, and return the facts that it erases. An impossible one changes nothing."""
        operation = self._operation(step)
        items = self.reached_by(step)
        if operation.stores and step.format != "crowd":
            self._store(step)
        elif operation.declared.until:
            self.outage = step
        elif self._ends_outage(step):
            self.outage = None
        self.steps += 1
        return self._erase(step, operation, items) if operation.erases else []

    def reached_by(self, step: Step) -> list[Item]:
        """Return the items that a step would erase."""
        operation = self._operation(step)
        if not operation.erases:
            return []
        items = [each for each in self._in_scope(step) if operation.reaches(each.kind)]
        if not items:
            raise ImpossibleStep(f"{step.operation} has nothing to erase")
        return items

    def _operation(self, step: Step) -> Operation:
        try:
            operation = self._operations.of(step)
        except KeyError:
            raise ImpossibleStep(f"the memory has no operation {step.operation}") from None
        if step.user in self.erased_users and step.operation not in STOPS:
            raise ImpossibleStep(f"user {step.user} has been erased")
        if self._ends_outage(step):
            return operation
        if step.operation in self._operations.ends:
            raise ImpossibleStep(f"{step.operation} ends no outage")
        if step.arguments not in operation.variants:
            raise ImpossibleStep(f"{step.operation} is not declared with {step.arguments}")
        # Whoever began the outage must be there to end it.
        ends_its_user = operation.erases == "user" and self.outage and self.outage.user == step.user
        if self.outage and (operation.declared.until or step.operation in STOPS or ends_its_user):
            raise ImpossibleStep(f"{step.operation} can't come during this outage")
        return operation

    def _ends_outage(self, step: Step) -> bool:
        if self.outage is None:
            return False
        until = self._operations.of(self.outage).declared.until
        return (step.operation, step.user, step.arguments) == (
            until,
            self.outage.user,
            self.outage.arguments,
        )

    def _in_scope(self, step: Step) -> list[Item]:
        own = [each for each in self.live.values() if each.user == step.user]
        reach = self._operations.of(step).erases
        if reach in ("all", "user"):
            return own
        if reach == "conversation":
            return [each for each in own if each.conversation == step.conversation]
        return [each for each in own if each.number == step.item]

    def _store(self, step: Step) -> None:
        kind = self._operations.kind_of(step)
        if step.format == "duplicate" and step.repeats in self.live:
            kind = attrs.evolve(kind, format=self.live[step.repeats].kind.format)
        if kind not in self._operations.kinds:
            raise ImpossibleStep(f"the memory can't be given a {kind}")
        if step.item is None or step.item in self._numbers:
            raise ImpossibleStep(f"{step.operation} needs a new item")
        facts = []
        if step.repeats or step.format == "duplicate":
            earlier = self.live.get(step.repeats or 0)
            if not earlier or earlier.user != step.user:
                raise ImpossibleStep(f"user {step.user} has no item {step.repeats} to repeat")
            facts += earlier.facts
        if step.format == "duplicate":
            for fact in facts:  # Equal messages may count as one. Equal files are two files.
                fact.may_vanish = kind.operation.stores != "file"
        else:
            facts.append(self._tell(Fact(step.user, self.steps + 1, step.item, kind, step.dossier)))
        self._numbers.add(step.item)
        self.live[step.item] = Item(step.item, step.user, kind, step.conversation, facts)

    def _tell(self, fact: Fact) -> Fact:
        self.facts.append(fact)
        return fact

    def _later_replies(self, item: Item, roles: Collection[str]) -> list[Item]:
        live = list(self.live.values())
        return [
            each
            for each in live[live.index(item) + 1 :]
            if (each.user, each.conversation) == (item.user, item.conversation)
            if each.kind.role in roles
        ]

    def _erase(self, step: Step, operation: Operation, items: list[Item]) -> list[Fact]:
        for spared in (each for each in self._in_scope(step) if operation.keeps(each.kind)):
            for fact in spared.facts:
                fact.may_vanish = True
        for taken in self._later_replies(items[0], operation.declared.takes):
            for fact in taken.facts:
                fact.may_vanish = True
        told = dict.fromkeys(fact for item in items for fact in item.facts)
        for item in items:
            if step.operation == "update":
                edit = Fact(item.user, self.steps, item.number, item.kind, replaces=item.facts[-1])
                item.facts = [self._tell(edit)]
            else:
                del self.live[item.number]
        if operation.erases == "user":
            self.erased_users.add(step.user)
        still_told = {fact for item in self.live.values() for fact in item.facts}
        erased = [fact for fact in told if fact not in still_told]
        for fact in erased:
            fact.erased_at, fact.erased_by = self.steps, operation
        return erased


def check(steps: Iterable[Step], operations: Operations) -> Model:
    """Return the model after these steps. Raise `ImpossibleStep`, also if an outage goes on."""
    model = Model(operations)
    for step in steps:
        try:
            model.apply(step)
        except ImpossibleStep as error:
            raise ImpossibleStep(f"step {model.steps + 1}: {error}") from None
    if model.outage:
        raise ImpossibleStep(f"{model.outage.operation} is never ended")
    return model
