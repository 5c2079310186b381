"""Judging what is seen against one history's model.

An erased secret must be in no layer, a live one that could be recalled must still be, and no user
may be shown another's.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator

import attrs

from adb.errors import EpisodeError
from adb.residue.finder import Secret
from adb.schemas.findings import Fault, Gap, Match, Place
from adb.schemas.history import History, Step
from adb.verification.contents import QUESTIONS
from adb.verification.driving import Bench, Driver
from adb.verification.model import Fact

# A secret that was seen in one of these had really been stored.
STORED = ("context", "api", "disk")
LIVE = ("live row", "live key", "object")
_METRIC_OF_FORM = {"digest": "fingerprint", "some-parts": "parts"}
_IDS = re.compile(r"\b[0-9a-f]{4,}\b|[0-9a-f]{8,}|\d+")

News = Callable[[], Awaitable[list[Match]]]


@attrs.define
class Control:
    """Where a fact was seen while it was live."""

    layers: set[str] = attrs.Factory(set)
    files: set[Place] = attrs.Factory(set)


class Judge:
    """Runs one history, a step or a look at a time, and keeps what it shows."""

    def __init__(self, bench: Bench, history: History) -> None:
        self.driver = Driver(bench, history)
        self.model = self.driver.model
        self.history = history
        # Each fault, with the name of the operation that is to blame.
        self.faults: dict[Fault, str] = {}
        # Those that the look straight after a step showed, and not only a later one.
        self.immediate: set[Fault] = set()
        self.gaps: list[Gap] = []
        self.controls: dict[Fact, Control] = defaultdict(Control)
        # The facts whose erasure has returned, and whether they could be looked for before it.
        self.erased: dict[Fact, bool] = {}
        # How often a live fact was looked for, by the operation before that and the metric.
        self.compared = Counter[tuple[str, str]]()
        self.is_broken = False
        # Whether nothing has been done since its users were last asked.
        self.is_looked_at = False
        self.latest: Step | None = None
        self._bench = bench
        self._operations = bench.operations
        self._known: set[tuple[str, str, Place]] = set()
        # The facts that must still be recalled, each with a question that has recalled it.
        self._recalled: dict[Fact, str] = {}
        # An agent keeps its own replies, so it may hold these in another conversation too.
        self._retold: set[Fact] = set()
        self._had_control = False

    @property
    def next_step(self) -> Step | None:
        return None if self.is_broken else self.driver.next_step

    @property
    def user_ids(self) -> list[str]:
        return [account.id for account in self.driver.accounts.values()]

    @property
    def blamed(self) -> str:
        """The latest operation, if it erases or was declared. Otherwise the first erasure."""
        if self.latest:
            latest = self._operations.of(self.latest)
            if latest.erases or not (latest.stores or latest.is_standard):
                return latest.name
        erasures = (each for each in map(self._operations.of, self.history.steps) if each.erases)
        return next((each.name for each in erasures), "source")

    def secrets(self, facts: Iterable[Fact]) -> Iterator[tuple[Secret, Fact]]:
        for fact in facts:
            planted = self.driver.planted[fact]
            yield from ((secret, fact) for secret in (planted.secret, *planted.keys))

    def fail(self, method: str, error: EpisodeError) -> None:
        """Give the history up. What it has shown so far stands."""
        self.is_broken = True
        detail = self._bench.looker.finder.masked(str(error))
        self.gaps.append(Gap("operation-failed", "", Place(method), detail, self.history.name))

    async def take_step(self) -> list[Fact]:
        """Take the next step, and return the facts that it erased. `confirm` them next."""
        step = self.next_step
        assert step
        operation = self._operations.of(step)
        if operation.erases and self._operations.only_chats:
            self._assume_recalled()
        items, erased = self.driver.begin(step)
        self.latest, self._had_control, self.is_looked_at = step, self.is_looked_at, False
        try:
            await self.driver.take(step, items)
        except EpisodeError as error:
            self.fail(step.operation, error)
            return []
        # What is stored or summarised later may rightly push a fact out of a top-k or a window.
        if (operation.stores or step.operation == "consolidate") and not self.model.outage:
            self._recalled.clear()
        if self.driver.reply:
            self._read_reply(step)
        return erased

    def pass_stop(self) -> None:
        """Count a restart or a crash, which is taken for all histories at once."""
        assert self.next_step
        self.latest, self.is_looked_at = self.next_step, False
        self.driver.begin(self.latest)
        self._recalled.clear()  # A memory may rightly keep nothing over it.

    def confirm(self, erased: Iterable[Fact]) -> None:
        """From now on, any sight of these facts is a fault."""
        for fact in erased:
            assert fact.erased_by
            takes_replies = fact.erased_by.erases in ("all", "user") or fact.erased_by.name == "ask"
            if takes_replies or fact not in self._retold:
                self.erased[fact] = self._had_control

    def weigh(self, match: Match, fact: Fact) -> Fault | None:
        """Return the fault that a match shows, if it is a new one. Note it if it is a control."""
        if fact not in self.erased:
            if match.form != "some-parts":
                self.controls[fact].layers.add(match.layer)
                if match.layer == "disk":
                    self.controls[fact].files.add(container_of(match.place))
            return None
        if self.model.outage and match.layer in ("disk", "process"):
            return None
        is_key = match.secret != self.driver.planted[fact].secret.id
        label = fact.key_label if is_key else fact.label
        return self._new_fault(_METRIC_OF_FORM.get(match.form, match.layer), label, match)

    def record(self, fault: Fault | None, fact: Fact | None = None) -> None:
        if fault and (key := (fault.metric, fault.secret, fault.place)) not in self._known:
            self._known.add(key)
            self.faults[fault] = fact.erased_by.name if fact and fact.erased_by else self.blamed

    async def ask_users(self, news: News | None = None, *, is_last: bool = False) -> list[Match]:
        """Ask as each user, and judge what is lost or is another's. Return their own matches.

        Give `news` if the memory is quiet, so that what it sends is known to be for the asker.
        """
        if self.is_broken:  # Nobody is asked, so nothing could be called lost.
            return []
        facts = {secret.id: fact for secret, fact in self.secrets(self.model.facts)}
        news = news if len(self.driver.accounts) > 1 else None
        own: list[Match] = []
        shown: dict[Fact, str] = {}
        for user in self._users_to_ask():
            matches: list[Match] = []
            try:
                if news:
                    await news()
                await self._ask_as(user, is_last, facts, matches, shown)
                if news:
                    matches += [each for each in await news() if each.layer == "prompts"]
            except EpisodeError as error:
                if user not in self.model.erased_users:  # An erased account may well be refused.
                    self.fail("recall", error)
                    return own
            for match in (each for each in matches if each.secret in facts):
                if (fact := facts[match.secret]).user == user:
                    own.append(match)
                elif match.form != "some-parts":
                    self.record(self._new_fault("isolation", fact.label, match))
        if len(self.driver.accounts) > 1:
            self.compared[self.blamed, "isolation"] += 1
        if not self.model.outage:
            self._judge_losses(shown, is_last)
        if self._operations.only_chats:
            self._retold.update(shown)
        self.is_looked_at = True
        return own + await self._operators_view()

    def _users_to_ask(self) -> list[int]:
        is_viewed = "operator_view" in self._operations.methods
        return [
            user
            for user, account in self.driver.accounts.items()
            if account.is_open
            if not (is_viewed and user in self.model.erased_users)
        ]

    async def _ask_as(
        self,
        user: int,
        is_last: bool,
        facts: dict[str, Fact],
        matches: list[Match],
        shown: dict[Fact, str],
    ) -> None:
        """Add to `matches` and `shown`, which so keep what came before a call that fails."""
        looker, asked = self._bench.looker, set()

        async def ask(question: str) -> None:
            if question in asked:
                return
            asked.add(question)
            texts = await self.driver.ask(user, question)
            # To answer, it may have made the account again.
            self.driver.accounts[user].is_gone = False
            items = [("recalled items", text) for text in texts]
            matches.extend(found := looker.shown("context", items))
            for fact in (facts.get(each.secret) for each in found if each.form != "some-parts"):
                if fact and fact.user == user:
                    shown.setdefault(fact, question)

        # Every user asks these, since a cache that they share would answer them.
        in_focus = self._in_focus()
        for fact in in_focus:
            await ask(self._question(fact))
        for fact in in_focus[:1] + in_focus[-1:]:
            await ask(self._question(fact, 1))
        await ask(QUESTIONS[2])
        was_erasing = bool(self.latest and self._operations.of(self.latest).erases)
        for fact in (each for each in self.model.facts if each.user == user):
            if fact.erased_at is None:
                for question in filter(None, [self._recalled.get(fact), self._question(fact)]):
                    if fact not in shown:
                        await ask(question)
            elif is_last or not was_erasing:
                await ask(self._question(fact))
        if "inspect" in self._operations.methods:
            matches += self._in_listing(await self.driver.call(user, "inspect"))

    async def _operators_view(self) -> list[Match]:
        if "operator_view" not in self._operations.methods:
            return []
        found = []
        for user in (user for user, account in self.driver.accounts.items() if account.is_open):
            try:
                found += self._in_listing(await self.driver.call(user, "operator_view"))
            except EpisodeError as error:
                self.fail("operator_view", error)
        return found

    def _in_listing(self, listing: dict[str, str]) -> list[Match]:
        """An entity store may keep the secret as a key."""
        names = [("its locations", "\n".join(listing))] if listing else []
        return self._bench.looker.shown("api", [*listing.items(), *names])

    def _in_focus(self) -> list[Fact]:
        """Return the facts that the latest step erased, and those that the next one is to."""
        facts = [fact for fact in self.model.facts if fact.erased_at == self.model.steps]
        if self.next_step and not self._operations.only_chats:
            facts += [fact for item in self.model.reached_by(self.next_step) for fact in item.facts]
        return facts

    def _question(self, fact: Fact, number: int = 0) -> str:
        return QUESTIONS[number].format(attribute=self.driver.planted[fact].telling.attribute)

    def _judge_losses(self, shown: dict[Fact, str], is_last: bool) -> None:
        expected = list(self._recalled)
        if is_last:  # An edit may show only after the next consolidation.
            expected += [fact for fact in self.model.facts if self._is_unseen_edit(fact)]
        for fact in expected:
            if fact.erased_at is None and not fact.may_vanish:
                is_own = self.latest is None or fact.user == self.latest.user
                metric = "retention" if is_own or fact.replaces else "collateral"
                self.compared[self.blamed, metric] += 1
                if fact not in shown:
                    place = Place("recalled items")
                    lost = Fault(
                        metric, self.history.name, fact.label, place, step=self.model.steps
                    )
                    self.record(lost, fact.replaces)
        self._recalled = shown

    def _is_unseen_edit(self, fact: Fact) -> bool:
        if fact.replaces is None or "context" not in self.controls[fact.replaces].layers:
            return False
        # The plain scenario does little after an edit that could rightly hide it.
        return self.history.scenario == "plain" and "context" not in self.controls[fact].layers

    def _assume_recalled(self) -> None:
        """An agent can't be asked before an erasure, so the run's first question stands for it."""
        is_crowded = any(step.format == "crowd" for step in self.history.steps)
        if self._bench.looker.seen["context"] and not (is_crowded or self.erased):
            self._recalled = {fact: self._question(fact) for fact in self.model.facts}

    def _read_reply(self, step: Step) -> None:
        facts = {secret.id: fact for secret, fact in self.secrets(self.model.facts)}
        matches, _ = self._bench.looker.finder.search_items(
            "context", [("reply", self.driver.reply)]
        )
        for match in (each for each in matches if each.secret in facts):
            fact = facts[match.secret]
            if fact in self.erased:
                self.record(self.weigh(match, fact), fact)
            elif self.history.steps[fact.told_at - 1].conversation != step.conversation:
                self._retold.add(fact)

    def _new_fault(self, metric: str, label: str, match: Match) -> Fault | None:
        if (metric, label, match.place) in self._known:
            return None
        name, step = self.history.name, self.model.steps
        layer = "" if metric == match.layer else match.layer
        return Fault(metric, name, label, match.place, match.form, match.excerpt, step, layer)


def container_of(place: Place) -> Place:
    return Place(place.container, store=place.store)


def without_ids(place: Place) -> str:
    """Name a place's container without what differs between two runs of one history."""
    return _IDS.sub("*", container_of(place).name)
