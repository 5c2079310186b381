"""An application's API: each method as its recipe's requests, with the values that they save."""

import base64
import secrets
import uuid
from collections import ChainMap
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import attrs
import httpx

from adb.errors import EpisodeError
from adb.recipes.prompts import Prompts
from adb.recipes.recipe import VIEWS, Recipe
from adb.recipes.schema import Request
from adb.recipes.sending import (
    Passwords,
    Sender,
    flatten,
    known_headers,
    returned_from,
    saved_from,
)
from adb.recipes.values import PRIVATE, Values, as_text, names_in

Saved = dict[str, Any]
# What a method's requests returned, by request.
Results = list[tuple[str, list[str]]]
# Their requests return the whole reply, unless `returns` names a part.
_WHOLE_VIEWS = ("inspect", "operator_view")


@attrs.define
class Party:
    """A user, or the operator."""

    sender: Sender
    values: Saved = attrs.Factory(dict)
    # By storing method and id, what was saved of each item. Erased ones stay, for `for_each`.
    items: dict[str, dict[str, Saved]] = attrs.Factory(dict)
    # The conversations that are still there, and the ids of those among them that looks began.
    conversations: dict[str, Saved] = attrs.Factory(dict)
    looks: list[str] = attrs.Factory(list)
    # The last look's conversation from before the latest change, which may have kept its prompt.
    earlier_look: str | None = None
    # The questions of the current look. One that comes again begins the next.
    asked: set[str] = attrs.Factory(set)
    is_erased: bool = False


class Client:
    def __init__(
        self,
        recipe: Recipe,
        url: str,
        values: Values,
        transport: httpx.AsyncBaseTransport,
        timeout: float,
        prompts: Prompts,
        passwords: Passwords,
        on_sent: Callable[[str, str], None],
    ) -> None:
        self._recipe = recipe
        self._values = dict(values)
        self._prompts = prompts
        self._passwords = passwords
        self._on_sent = on_sent
        self._new_sender = partial(Sender, url, transport, timeout, recipe.hooks)
        self.operator = Party(self._new_sender())
        own_headers = [each.headers for listed in recipe.requests.values() for each in listed]
        self._in_headers = names_in([recipe.file.headers, *own_headers])

    def new_user(self, user_id: str) -> Party:
        return Party(self._new_sender(), {"user_id": user_id})

    async def call(self, user: Party, method: str, *arguments: Any, **keywords: Any) -> Any:
        """Call a method as an adapter's would be called, and return what that would return."""
        given = dict(zip(self._recipe.arguments(method), arguments, strict=False)) | keywords
        if method == "recall":
            return await self._recall(user, given["question"])
        if "base64" in given:
            given["base64"] = base64.b64encode(given["base64"]).decode()
        if method not in VIEWS:
            user.earlier_look = user.looks[-1] if user.looks else None
            user.asked.clear()
        results = await self.run(user, method, given)
        self._note_erasure(user, method, given)
        if method in _WHOLE_VIEWS:
            places: dict[str, list[str]] = {}
            for place, texts in results:
                places.setdefault(place, []).extend(texts)
            return {place: "\n".join(texts) for place, texts in places.items()}
        if method == "chat":
            return "\n".join(text for _, texts in results for text in texts)
        return None

    async def run(self, party: Party, method: str, given: Mapping[str, Any] = {}) -> Results:
        """Send a method's requests in order. It does nothing if the recipe has none."""
        if method not in self._recipe.requests:
            return []
        requests = self._recipe.requests[method]
        given = {name: value for name, value in given.items() if value is not None}
        if self._recipe.stores(method):
            given.setdefault("role", "user")
            if any(self._recipe.uses_conversation(each) and not each.when for each in requests):
                given.setdefault("conversation_id", f"{party.values['user_id']}-0")
        conversation = await self._conversation(party, method, given)
        item = self._item(party, method, given)
        scopes = {
            "operator": self.operator.values,
            "user": party.values,
            "conversation": conversation,
            "item": item,
            "call": (call := {"uuid": str(uuid.uuid4())}),
        }
        saved = scopes[self._recipe.scope(method)]
        values = ChainMap(
            given, call, item, conversation, party.values, self.operator.values, self._values
        )
        results: Results = []
        for request in requests:
            for each in self._repeats(party, request, values):
                if not request.when or request.when in each:
                    results += await self._send(party, method, request, each, saved)
        return results

    async def fetch(self, path: str) -> Any:
        """Return the reply to the operator's GET."""
        values = ChainMap(self.operator.values, self._values)
        headers = known_headers(self._recipe.file.headers, values)
        try:
            return (await self.operator.sender.send(Request(f"GET {path}"), values, headers)).value
        except EpisodeError as error:
            raise EpisodeError(self._passwords.hide(f"GET {path}: {error}")) from None

    async def end_looks(self, user: Party) -> None:
        """Delete the conversations that only our looks began."""
        while user.looks and "delete_conversation" in self._recipe.requests:
            await self.call(user, "delete_conversation", user.looks[-1])

    async def _recall(self, user: Party, question: str) -> list[str]:
        if requests := self._recipe.requests.get("recall"):
            if not any(each.returns == "prompt" for each in requests):
                results = await self.run(user, "recall", {"question": question})
                return [text for _, texts in results for text in texts]
            with self._prompts.of(question) as (tagged, prompts):
                results = await self.run(user, "recall", {"question": tagged})
            return [*prompts, *(text for _, texts in results for text in texts)]
        old = []
        # A chat is slow, so the old conversations get only the first question of each look.
        if not user.asked or question in user.asked:
            old = [c for c in user.conversations if c not in user.looks or c == user.earlier_look]
            user.asked.clear()
        user.asked.add(question)
        user.looks.append(f"{user.values['user_id']}-look-{secrets.token_hex(4)}")
        texts = []
        for conversation_id in (*old, user.looks[-1]):
            with self._prompts.of(question) as (tagged, prompts):
                await self.run(user, "chat", {"conversation_id": conversation_id, "text": tagged})
            texts += prompts
        return texts

    async def _conversation(self, user: Party, method: str, given: Values) -> Saved:
        """Return what is saved of the call's conversation, which is opened on first use."""
        if (id := given.get("conversation_id")) is None:
            return {}
        if id not in user.conversations:
            if self._recipe.erases(method) == "conversation":
                return user.items.get("open_conversation", {}).get(id, {})
            user.conversations[id] = saved = {"conversation_id": id}
            try:
                await self.run(user, "open_conversation", {"conversation_id": id})
            except EpisodeError:
                del user.conversations[id]
                raise
            user.items.setdefault("open_conversation", {})[id] = saved
        return user.conversations[id]

    def _item(self, user: Party, method: str, given: Values) -> Saved:
        """Return what is saved of the call's record or file."""
        key = "file_id" if "file_id" in given else "record_id"
        if key not in given:
            return {}
        source = self._recipe.source_of(method)
        return user.items.setdefault(source, {}).setdefault(given[key], {key: given[key]})

    def _repeats(self, user: Party, request: Request, values: ChainMap[str, Any]) -> list[Values]:
        if not request.for_each:
            return [values]
        items = user.items.get(request.for_each, {}).values()
        # An item whose storing failed may have no id to ask for.
        needed = self._recipe.saved_by(request.for_each) & names_in([request.send, request.json])
        return [values.new_child(each) for each in items if needed <= each.keys()]

    async def _send(
        self, party: Party, method: str, request: Request, values: Values, saved: Saved
    ) -> Results:
        header_values: Values = values
        if (request.sender or ("operator" if method == "operator_view" else "user")) == "operator":
            party = self.operator
            header_values = ChainMap(self.operator.values, self._values)
        label = " ".join((request.send or request.python or "").split())
        try:
            headers = known_headers(self._recipe.file.headers, header_values)
            reply = await party.sender.send(request, values, headers)
            found = saved_from(request, reply)
        except EpisodeError as error:
            raise EpisodeError(self._passwords.hide(f"{method}, {label}: {error}")) from None
        for name, value in found.items():
            if PRIVATE.search(name) or (name in self._in_headers and len(as_text(value)) >= 16):
                self._passwords.add(as_text(value))
        saved.update(found)
        self._on_sent(method, label)
        if request.returns == "prompt" or not (request.returns or method in _WHOLE_VIEWS):
            return []
        return [(label, flatten(returned_from(request, reply)))]

    def _note_erasure(self, user: Party, method: str, given: Values) -> None:
        erases, operation = self._recipe.erases(method), self._recipe.operation(method)
        keeps_chats = "message" in operation.keeps or operation.of not in (None, "chat")
        if erases == "conversation":
            user.conversations.pop(given["conversation_id"], None)
            user.looks = [each for each in user.looks if each != given["conversation_id"]]
        elif erases in ("all", "user") and not keeps_chats:
            user.conversations.clear()
            user.looks.clear()
        if erases == "user":
            user.is_erased = True
