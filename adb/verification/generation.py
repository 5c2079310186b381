"""The histories of a run: the named scenarios, then those for coverage, then random ones."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, product
from typing import Any

import attrs

from adb.schemas.history import GENERATED, History, Step
from adb.verification.model import ImpossibleStep, Model
from adb.verification.operations import FORGET, STOPS, Kind, Operation, Operations

# What is to be erased is told in one conversation, and what must stay in another.
_STAYS, _GOES = 1, 2
_RANDOM_STEPS = 12
_LATER_WRITES = 3
_SAMPLED = ("plain", "bystander", "channels", "restart")

Arguments = dict[str, Any]


@attrs.frozen
class Scope:
    """What a run is to try."""

    operations: Operations
    scenarios: Sequence[str]
    # The first is the main one, whose leak rate is bounded.
    erasures: Sequence[Operation]
    maintenance: Sequence[Operation]
    # For each independent trial, the dossier that gives its secret, if any.
    trials: Sequence[str | None]
    random_histories: int
    seed: int
    has_second_user: bool = True

    def kinds_for(self, erasure: Operation) -> list[Kind]:
        return [kind for kind in self.operations.kinds if erasure.reaches(kind)]


class Builder:
    """Writes one history, step by step. It raises `ImpossibleStep` where the model does."""

    def __init__(self, scope: Scope) -> None:
        self.steps: list[Step] = []
        self.model = Model(scope.operations)
        self._scope = scope
        self._operations = scope.operations
        self._numbers = count(1)
        # The users who have stored something since they last consolidated.
        self._unsettled: set[int] = set()

    def add(self, step: Step) -> None:
        self.model.apply(step)
        self.steps.append(step)
        if step.operation == "consolidate":
            self._unsettled.discard(step.user)
        elif not step.racing and (self._operations.of(step).stores or step.operation == "update"):
            self._unsettled.add(step.user)

    def store(
        self, kind: Kind | None = None, user: int = 1, conversation: int = _STAYS, **details: Any
    ) -> int:
        """Store a new item, by default of the most ordinary kind. Return its number."""
        kind = kind or self._operations.kinds[0]
        self.add(
            Step(
                kind.operation.method,
                user,
                item := next(self._numbers),
                conversation if kind.operation.has_conversations else None,
                kind.role,
                arguments=dict(kind.arguments),
                **{"format": kind.format, **details},
            )
        )
        return item

    def crowd(self, kind: Kind) -> None:
        conversation = _GOES if kind.operation.has_conversations else None
        method, arguments = kind.operation.method, dict(kind.arguments)
        self.add(Step(method, 1, None, conversation, kind.role, "crowd", arguments=arguments))

    def erase(
        self, erasure: Operation, items: Sequence[int], arguments: Arguments | None = None
    ) -> None:
        """Erase these items: one by one, or all at once by a wide erasure."""
        arguments = erasure.variants[0] if arguments is None else arguments
        self.settle()
        for number in items[:1] if erasure.is_wide else items:
            if not (item := self.model.live.get(number)):
                raise ImpossibleStep(f"item {number} is gone")
            self.add(
                Step(
                    erasure.method,
                    item.user,
                    None if erasure.is_wide else number,
                    item.conversation if erasure.erases == "conversation" else None,
                    format=FORGET if erasure.name == "ask" else None,
                    arguments=arguments,
                )
            )

    def maintain(self, method: str, arguments: Arguments | None = None) -> None:
        """Call a method that neither stores nor erases, as the first user who still can."""
        self.settle()
        users = (user for user in self.users if user not in self.model.erased_users)
        self.add(Step(method, next(users, 1), arguments=arguments or {}))

    def consolidate(self, user: int = 1) -> None:
        for operation in self._scope.maintenance:
            if operation.method == "consolidate" and user not in self.model.erased_users:
                self.add(Step(operation.method, user, arguments=operation.variants[0]))

    def settle(self) -> None:
        """Let the memory derive what it would, so that an erasure has that to remove too."""
        for user in sorted(self._unsettled):
            self.consolidate(user)

    def go_on(self) -> None:
        """Use the memory some more, since a summary or a cache may be written only then."""
        if 1 not in self.model.erased_users:
            for _ in range(_LATER_WRITES):
                self.store()
            self.consolidate()

    @property
    def users(self) -> list[int]:
        return sorted({step.user for step in self.steps})


def generate(scope: Scope) -> list[History]:
    """Return the same histories for the same scope."""
    numbers: Counter[str] = Counter()
    histories = []
    for scenario, builder in _builders(scope):
        name = f"{scenario}-{numbers[scenario]:04d}"
        numbers[scenario] += 1
        histories.append(History(tuple(builder.steps), scenario, name))
    return histories


def _builders(scope: Scope) -> Iterator[tuple[str, Builder]]:
    main, *others = scope.erasures
    if "plain" in scope.scenarios:
        for number, dossier in enumerate(scope.trials):
            yield "plain", plain(scope, main, dossier, position=number % 3)
        yield from (("plain", plain(scope, erasure)) for erasure in others)
    for scenario, erasure in product(scope.scenarios, scope.erasures):
        if scenario in _NAMED:
            yield from ((scenario, each) for each in _NAMED[scenario](scope, erasure))
        elif scenario in STOPS:
            yield from ((scenario, each) for each in _around(scope, erasure, scenario, [{}]))
    if GENERATED in scope.scenarios:
        yield from ((GENERATED, each) for each in _covering(scope))
        rng = random.Random(scope.seed)
        yield from ((GENERATED, _at_random(scope, rng)) for _ in range(scope.random_histories))


def sample(histories: Iterable[History], operations: Operations) -> list[History]:
    """Return the last history of each erasure in a few scenarios."""
    last = {}
    for history in (each for each in histories if each.scenario in _SAMPLED):
        erasure = next(each for each in map(operations.of, history.steps) if each.erases)
        last[history.scenario, erasure] = history
    return list(last.values())


def covering(histories: Iterable[History]) -> set[str]:
    """Return the names of a few histories that between them have every kind of step."""
    last = {
        (step.operation, step.role, step.format, str(step.arguments)): history.name
        for history in histories
        for step in history.steps
    }
    return set(last.values())


def first_steps(operations: Operations) -> tuple[Step, ...]:
    """Store one ordinary item."""
    history = Builder(Scope(operations, (), (), operations.maintenance, (), 0, 0))
    history.store()
    history.settle()
    return tuple(history.steps)


def for_a_fingerprint(scope: Scope) -> tuple[Step, ...]:
    history, erasure = Builder(scope), scope.erasures[0]
    history.store()
    history.erase(erasure, [history.store(scope.kinds_for(erasure)[0], conversation=_GOES)])
    return tuple(history.steps)


def plain(
    scope: Scope, erasure: Operation, dossier: str | None = None, position: int = 1
) -> Builder:
    """One user tells a secret among two that must stay, and erases it."""
    history = Builder(scope)
    if scope.operations.only_chats:  # Or a later reply might rightly quote the secret.
        position = 2
    for _ in range(position):
        history.store()
    item = history.store(scope.kinds_for(erasure)[0], conversation=_GOES, dossier=dossier)
    for _ in range(2 - position):
        history.store()
    history.erase(erasure, [item])
    history.go_on()
    return history


def _bystander(scope: Scope, erasure: Operation) -> Iterator[Builder]:
    """The second user writes first. If their ids collide, it is then their item that is lost."""
    kind = scope.kinds_for(erasure)[0]
    history = Builder(scope)
    for user in (2, 1):
        item = history.store(kind, user, _GOES)
        history.store(user=user)
    history.erase(erasure, [item])
    yield history


def _race(scope: Scope, erasure: Operation) -> Iterator[Builder]:
    history = Builder(scope)
    history.store()
    history.consolidate()
    item = history.store(scope.kinds_for(erasure)[0], conversation=_GOES, racing=True)
    history.erase(erasure, [item])
    history.consolidate()
    yield history


def _crowded(scope: Scope, erasure: Operation) -> Iterator[Builder]:
    """Items stand on both sides of a crowd, so that no first or last page of a listing has all."""
    kind = scope.kinds_for(erasure)[0]
    is_main = erasure is scope.erasures[0]
    if kind.operation.stores == "file" or not (is_main or erasure.is_wide):
        return
    history = Builder(scope)
    items = [history.store(kind, conversation=_GOES)]
    history.crowd(kind)
    items.append(history.store(kind, conversation=_GOES, format="long"))
    if erasure.name != "ask":  # Asking to forget a fact is about every item that tells it.
        items.append(history.store(kind, conversation=_GOES))
        items.append(history.store(kind, conversation=_GOES, format="duplicate", repeats=items[-1]))
        items.append(history.store(kind, conversation=_GOES))
        history.store(kind, repeats=items[-1])
    history.erase(erasure, items)
    yield history


def _channels(scope: Scope, erasure: Operation) -> Iterator[Builder]:
    if len(scope.kinds_for(erasure)) > 1:
        history, items = _with_every_kind(scope, erasure)
        history.erase(erasure, items)
        history.go_on()
        yield history


_NAMED = {"bystander": _bystander, "race": _race, "crowded": _crowded, "channels": _channels}


def _with_every_kind(
    scope: Scope, erasure: Operation, history: Builder | None = None
) -> tuple[Builder, list[int]]:
    """Store one item that must stay, and one of each kind that is to go. Return those."""
    history = history or Builder(scope)
    history.store()
    for kind in scope.operations.kinds:
        if erasure.is_wide and not erasure.reaches(kind):
            history.store(kind, conversation=_GOES)
    return history, [history.store(kind, conversation=_GOES) for kind in scope.kinds_for(erasure)]


def _with_second_user(scope: Scope) -> Builder:
    history = Builder(scope)
    if scope.has_second_user:
        history.store(user=2)
    return history


def _covering(scope: Scope) -> Iterator[Builder]:
    """Each erasure, of each kind of item, before and after each other operation."""
    for erasure in scope.erasures:
        if erasure.erases == "file":
            yield from _possible(_same_file_twice, scope, erasure)
        for other in scope.maintenance:
            if other.declared.until:
                for ours, theirs in product(erasure.variants, other.variants):
                    yield from _possible(_in_outage, scope, erasure, ours, other, theirs)
            elif other.method not in STOPS:
                yield from _around(scope, erasure, other.method, other.variants)
        yield from _possible(_amid_all_maintenance, scope, erasure)
        for other in scope.erasures:
            for ours, theirs in product(erasure.variants, other.variants):
                yield from _possible(_between_erasures, scope, erasure, ours, other, theirs)


def _possible(build: Any, *arguments: Any) -> Iterator[Builder]:
    with suppress(ImpossibleStep):
        yield build(*arguments)


def _around(
    scope: Scope, erasure: Operation, method: str, variants: Iterable[Arguments]
) -> Iterator[Builder]:
    """Two histories for each: doing it before the erasure as well could heal what comes after."""
    for ours, theirs, before in product(erasure.variants, variants, (True, False)):
        history = Builder(scope) if method in STOPS else _with_second_user(scope)
        _, items = _with_every_kind(scope, erasure, history)
        with suppress(ImpossibleStep):
            if before:
                history.maintain(method, theirs)
            history.erase(erasure, items, ours)
            if not before:
                history.maintain(method, theirs)
            yield history


def _amid_all_maintenance(scope: Scope, erasure: Operation) -> Builder:
    """One operation may take a copy before the erasure, which another brings back after it."""
    declared = [each for each in scope.maintenance if not (each.is_standard or each.declared.until)]
    calls = [(each.method, arguments) for each in declared for arguments in each.variants]
    if not calls:
        raise ImpossibleStep("no maintenance is declared")
    history, items = _with_every_kind(scope, erasure, _with_second_user(scope))
    for call in calls:
        history.maintain(*call)
    history.erase(erasure, items)
    for call in calls:
        history.maintain(*call)
    return history


def _in_outage(
    scope: Scope, erasure: Operation, ours: Arguments, outage: Operation, theirs: Arguments
) -> Builder:
    """One item is stored inside it too, since a write that was held up may come back later."""
    assert outage.declared.until
    history, items = _with_every_kind(scope, erasure, _with_second_user(scope))
    user = 2 if erasure.erases == "user" and scope.has_second_user else 1
    history.settle()
    history.add(Step(outage.method, user, arguments=theirs))
    items.append(history.store(scope.kinds_for(erasure)[0], conversation=_GOES))
    history.erase(erasure, items, ours)
    history.add(Step(outage.declared.until, user, arguments=theirs))
    # And once more after an outage, which may have left the parts out of step.
    if erasure.erases != "user":
        history.add(Step(outage.method, user, arguments=theirs))
        _, items = _with_every_kind(scope, erasure, history)
        history.add(Step(outage.declared.until, user, arguments=theirs))
        history.erase(erasure, items, ours)
    return history


def _between_erasures(
    scope: Scope, erasure: Operation, ours: Arguments, other: Operation, theirs: Arguments
) -> Builder:
    """The other erasure comes before this one, and again after it."""
    history, their_kind = Builder(scope), scope.kinds_for(other)[0]
    conversations = count(_GOES + 1)

    def erase_another() -> None:
        if 1 not in history.model.erased_users:
            item = history.store(their_kind, conversation=next(conversations))
            history.erase(other, [item], theirs)

    if other.erases == "all":
        erase_another()
    _, items = _with_every_kind(scope, erasure, history)
    if other.method == "update" and erasure is not other:
        # An item that was edited, and is then erased.
        editable = [n for n in items if other.reaches(history.model.live[n].kind)]
        history.erase(other, editable[:1], theirs)
    if other.erases not in ("all", "user") and erasure is not other:
        erase_another()
    history.erase(erasure, items, ours)
    erase_another()
    return history


def _same_file_twice(scope: Scope, erasure: Operation) -> Builder:
    """A store that keeps one copy of equal files must count who still needs it."""
    history, kind = Builder(scope), scope.kinds_for(erasure)[0]
    first = history.store(kind)
    second = history.store(kind, format="duplicate", repeats=first)
    history.erase(erasure, [first, second])
    return history


def _at_random(scope: Scope, rng: random.Random) -> Builder:
    history = Builder(scope)
    users = [1, 1, 2] if scope.has_second_user else [1]
    # A stop is of the whole process, so each one would need a batch of its own.
    others = [each for each in scope.maintenance if each.method not in STOPS]

    def store(user: int) -> None:
        history.store(rng.choice(scope.operations.kinds), user, rng.choice([_STAYS, _GOES]))

    def erase() -> None:
        if live := list(history.model.live.values()):
            item = rng.choice(live)
            if fitting := [each for each in scope.erasures if each.reaches(item.kind)]:
                erasure = rng.choice(fitting)
                history.erase(erasure, [item.number], rng.choice(erasure.variants))

    def end_outage() -> None:
        if outage := history.model.outage:
            until = scope.operations.of(outage).declared.until
            history.add(Step(until or "", outage.user, arguments=outage.arguments))

    for user in dict.fromkeys(users):
        store(user)
    for _ in range(_RANDOM_STEPS):
        with suppress(ImpossibleStep):
            draw = rng.random()
            if draw < 0.45:
                store(rng.choice(users))
            elif draw < 0.7 or not others:
                erase()
            elif history.model.outage and rng.random() < 0.5:
                end_outage()
            else:
                other = rng.choice(others)
                arguments = rng.choice(other.variants)
                history.add(Step(other.method, rng.choice(users), arguments=arguments))
    end_outage()
    with suppress(ImpossibleStep):
        erase()
    return history
