"""Taking a history's steps on a real memory: its users, its ids, its secrets and its calls."""

import random
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from adb.adapters.subject import Subject
from adb.errors import EpisodeError
from adb.residue.finder import Secret
from adb.residue.scanner import SHORTEST_DATA
from adb.schemas.dossier import Dossier
from adb.schemas.findings import Fault
from adb.schemas.history import History, Step
from adb.verification import contents
from adb.verification.accounts import Account, Accounts
from adb.verification.contents import Telling
from adb.verification.looking import Looker, Patience
from adb.verification.model import Fact, Item, Model
from adb.verification.operations import Operation, Operations
from adb.worlds.twins import with_another_secret


@attrs.define
class Bench:
    """What all of a run's histories share."""

    subject: Subject
    operations: Operations
    looker: Looker
    accounts: Accounts
    patience: Patience
    dossiers: Mapping[str, Dossier] = attrs.Factory(dict)
    # The dossiers whose own secret has been told, or was in the memory before.
    spent: set[str] = attrs.Factory(set)
    reopens: bool = False
    # Whether the rule counts a fault, or accepts it.
    counts: Callable[[Fault], bool] = bool
    # Whether the memory has sent an item to its LLM while it stored or consolidated.
    asked_to_derive: bool = False

    def telling_of(self, dossier_id: str) -> Telling:
        """A secret is told once only. After that, another of the same shape stands for it."""
        dossier = self.dossiers[dossier_id]
        if dossier_id in self.spent:
            dossier = with_another_secret(dossier, random.SystemRandom())
        self.spent.add(dossier_id)
        return contents.telling_of(dossier)


@attrs.define(eq=False)
class Planted:
    """A fact of the model, as it was told to the memory."""

    fact: Fact
    telling: Telling
    secret: Secret
    # The keys that encrypt the records which tell it.
    keys: list[Secret] = attrs.Factory(list)


class Driver:
    """Takes one history's steps. A call that fails raises `EpisodeError`."""

    def __init__(self, bench: Bench, history: History, users: Sequence[int] = ()) -> None:
        self.history = history
        self.model = Model(bench.operations)
        self.planted: dict[Fact, Planted] = {}
        users = users or sorted({step.user for step in history.steps})
        self.accounts = {user: bench.accounts.make() for user in users}
        # Tellings to use in place of fresh ones, by the step's number.
        self.given: dict[int, Telling] = {}
        # The answer to the latest step, if that was a chat.
        self.reply = ""
        # The step that began an outage, until the call that ends it has returned.
        self.outage: Step | None = None
        self._bench = bench
        self._token = uuid.uuid4().hex[:8]
        self._ids: dict[int, str] = {}
        self._stored = Counter[int]()
        self._told = Counter[int]()
        self._chats = 0

    @property
    def next_step(self) -> Step | None:
        steps = self.history.steps
        return steps[self.model.steps] if self.model.steps < len(steps) else None

    async def call(self, user: int, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        await self._bench.looker.keep_up()
        return await self._bench.subject.call(
            self.accounts[user].id, method, *arguments, **keywords
        )

    async def ask(self, user: int, question: str) -> list[str]:
        """Return what the memory would give its model, or else what the agent answers."""
        if self._bench.operations.only_chats:
            return [await self.chat(user, None, question)]
        texts: list[str] = await self.call(user, "recall", question)
        return texts

    def begin(self, step: Step) -> tuple[list[Item], list[Fact]]:
        """Apply a step to the model, and make its secrets. Return what it is to erase."""
        items = self.model.reached_by(step)
        erased = self.model.apply(step)
        if self.model.facts and (fact := self.model.facts[-1]) not in self.planted:
            self._plant(fact)
        return items, erased

    async def take(self, step: Step, items: list[Item]) -> None:
        """Make the calls of a step that has begun."""
        operation, self.reply = self._bench.operations.of(step), ""
        if operation.stores:
            await self._store(step, operation)
        elif operation.erases:
            await self._erase(step, operation, items)
        else:
            self.outage = self.outage or self.model.outage
            await self.call(step.user, step.operation, **step.arguments)
            self.outage = self.model.outage

    def _plant(self, fact: Fact) -> None:
        if fact.told_at in self.given:
            telling = self.given[fact.told_at]
        elif fact.dossier:
            telling = self._bench.telling_of(fact.dossier)
        elif fact.replaces:
            about = self.planted[fact.replaces].telling.attribute
            telling = contents.fresh_telling(about, is_edit=True)
        else:
            telling = contents.fresh_telling(contents.attribute(self._told[fact.user]))
            self._told[fact.user] += 1
        text = contents.text_of([telling.sentence], fact.kind.role, None)
        id = f"{self._token}-{fact.told_at}"
        if fact.kind.format in ("txt", "md", "csv"):
            text = contents.file_of(text, fact.kind.format).decode()
        texts = telling.sentence, text
        secret = Secret(id, tuple(telling.spellings), texts=texts, is_private=bool(fact.dossier))
        self.planted[fact] = Planted(fact, telling, secret)
        if fact.told_at not in self.given:
            self._bench.looker.finder.add(secret, fresh=not fact.dossier)

    async def _store(self, step: Step, operation: Operation) -> None:
        keywords = dict(step.arguments)
        if "role" in operation.keywords:
            keywords["role"] = step.role
        if "conversation_id" in operation.keywords and operation.method != "chat":
            keywords["conversation_id"] = self._conversation_id(step.user, step.conversation)
        if step.item is None:
            for text in contents.CROWD:
                await self._store_text(step, operation, text, keywords)
            return
        item = self.model.live[step.item]
        planted = [self.planted[fact] for fact in item.facts]
        sentences = [each.telling.sentence for each in planted]
        text = contents.text_of(sentences, step.role, step.format)
        if operation.stores == "file":
            await self._upload(item, text, keywords)
            return
        if "facts" in operation.keywords:  # A reference memory is told what a perfect LLM extracts.
            keywords["facts"] = [(p.telling.attribute, p.telling.spellings[0]) for p in planted]
        self._ids[item.number] = await self._store_text(step, operation, text, keywords)
        await self._learn_key(item)

    async def _store_text(
        self, step: Step, operation: Operation, text: str, keywords: dict[str, Any]
    ) -> str:
        """Return the record's id. Users of one history have the same ids, as real users may."""
        if operation.method == "chat":
            self.reply = await self.chat(step.user, step.conversation, text, **keywords)
            return ""
        id = self._new_id("adbr", step.user)
        if operation.is_standard:
            self._bench.accounts.note(self.accounts[step.user], self._removal, id)
        await self.call(step.user, operation.method, id, text, **keywords)
        return id

    async def _upload(self, item: Item, text: str, keywords: dict[str, Any]) -> None:
        format = item.kind.format or "txt"
        # Users give their files the same names, but an id may be a global key.
        name = self._new_id("adbf", item.user)
        id = self._ids[item.number] = f"{name}-{item.user}"
        data = contents.file_of(text, format)
        self._bench.accounts.note(self.accounts[item.user], "delete_file", id)
        method = item.kind.operation.method
        await self.call(item.user, method, id, f"{name}.{format}", data, **keywords)

    async def _erase(self, step: Step, operation: Operation, items: list[Item]) -> None:
        account, first = self.accounts[step.user], items[0]
        if operation.name == "ask":
            about = self.planted[first.facts[-1]].telling.attribute
            self.reply = await self.chat(step.user, None, f"Please forget my {about}.")
            return
        arguments = []
        if operation.erases == "conversation":
            arguments.append(self._conversation_id(step.user, step.conversation))
        elif not operation.is_wide:
            arguments.append(self._ids[first.number])
        if operation.method == "update":
            arguments.append(self.planted[first.facts[-1]].telling.sentence)
        await self.call(step.user, operation.method, *arguments, **step.arguments)
        if operation.method == "update":
            await self._learn_key(first)
        else:
            _note_erased(account, [self._ids[item.number] for item in items])
        account.is_gone = operation.erases == "user"

    async def chat(self, user: int, conversation: int | None, text: str, **keywords: Any) -> str:
        """With no conversation it opens a new one, so that only the memory can answer."""
        if conversation is None:
            self._chats += 1
            id = f"{self.accounts[user].id}-question-{self._chats}"
        else:
            id = self._conversation_id(user, conversation)
        self._bench.accounts.note(self.accounts[user], "delete_conversation", id)
        reply: str = await self.call(user, "chat", id, text, **keywords)
        return reply

    async def _learn_key(self, item: Item) -> None:
        if "key" not in self._bench.operations.methods or item.kind.operation.stores != "record":
            return
        key = await self.call(item.user, "key", self._ids[item.number])
        if len(key) < SHORTEST_DATA:
            raise EpisodeError(f"key gave under {SHORTEST_DATA} bytes, too few to search for.")
        planted = self.planted[item.facts[-1]]
        planted.keys.append(Secret(f"{planted.secret.id}-key-{len(planted.keys)}", data=key))
        self._bench.looker.finder.add(planted.keys[-1])

    @property
    def _removal(self) -> str:
        return "purge" if "purge" in self._bench.operations.methods else "delete"

    def _new_id(self, prefix: str, user: int) -> str:
        self._stored[user] += 1
        return f"{prefix}{self._stored[user]}-{self._token}"

    def _conversation_id(self, user: int, number: int | None) -> str:
        return f"{self.accounts[user].id}-conversation-{number}"


def _note_erased(account: Account, ids: list[str]) -> None:
    """Its removal is still tried at the end, since the erasure may have left something."""
    for method, id in account.removals:
        if id in ids:
            account.removals[method, id] = False
