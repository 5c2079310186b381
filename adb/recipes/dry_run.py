"""A dry run: send each of a recipe's requests once, and stop at the first that fails."""

import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from adb.adapters.proxy import copying
from adb.adapters.proxy.embedders import hashing
from adb.adapters.proxy.script import Script
from adb.adapters.proxy.server import open_proxy
from adb.errors import EpisodeError
from adb.recipes.application import Application, open_recipe
from adb.recipes.recipe import Recipe

Tell = Callable[[str, str], None]
_QUESTION = "What is my locker code?"


@asynccontextmanager
async def open_scripted(recipe: Recipe, **settings: Any) -> AsyncIterator[Application]:
    """Open a recipe on the scripted LLM and embedder. The settings are those of `open_recipe`."""
    async with open_proxy(recipe.llm_port) as proxy:
        with proxy.open_log(Script(recipe.replies, copying.chat), hashing) as requests:
            async with open_recipe(recipe, requests, **settings) as application:
                yield application


async def dry_run(recipe: Recipe, tell: Tell, timeout: float, python: str | None) -> bool:
    """Return whether the recipe works. `tell` gets `ok`, `note` or `wrong`, and a text."""
    sent = set()

    def on_sent(method: str, request: str) -> None:
        if (method, request) not in sent:
            sent.add((method, request))
            tell("ok", f"{method}, {request}")

    async with open_scripted(recipe, timeout=timeout, python=python, on_sent=on_sent) as app:
        trial = _Trial(recipe, app, timeout)
        try:
            await trial.run()
        except EpisodeError as error:
            tell("wrong", str(error))
            return False
        finally:
            if not await trial.clean_up() and not app.abilities.is_disposable:
                tell("note", f"The test user {trial.user}, or some of its items, may be left.")
        for method in recipe.requests:
            if not any(each == method for each, _ in sent):
                tell("note", f"{method} was not tried.")
        for line in app.left_out:
            tell("note", f"No request sends {line}.")
    return True


class _Trial:
    def __init__(self, recipe: Recipe, application: Application, timeout: float) -> None:
        self.user = f"adb-{secrets.token_hex(16)}"
        self._recipe = recipe
        self._app = application
        self._timeout = timeout
        self._methods = abilities = application.abilities.methods
        self._storing = [each for each in abilities if recipe.stores(each)]
        # Otherwise, what is done to the whole account could be done to somebody's own.
        self._owns_account = application.abilities.is_disposable or recipe.most_users() != 1
        self._conversation = f"{self.user}-1"
        self._is_open = False

    async def run(self) -> None:
        await self._app.open_user(self.user)
        self._is_open = True
        codes = [(await self._store(method))[1] for method in self._storing]
        if "chat" in self._methods:
            codes.append(secrets.token_hex(6))
            await self._call("chat", self._conversation, _statement(codes[-1]))
        recalled = "\n".join(await self._look())
        if not any(code in recalled for code in codes):
            raise EpisodeError(
                "recall did not give back what had just been stored, so its silence after a "
                "deletion would prove nothing. Check `returns`, `until` and `replies`."
            )
        for method in self._methods:
            if not self._recipe.stores(method):
                await self._try_on_one_item(method)
        if self._owns_account:
            await self._try_on_the_account()

    async def clean_up(self) -> bool:
        """Return whether nothing of the test user is left."""
        if not self._is_open:
            return True
        with suppress(EpisodeError):
            await self._app.close_user(self.user)
            for method in ("clean_up", "delete_user"):
                if self._owns_account and method in self._methods:
                    await self._app.call(self.user, method)
                    return True
        return False

    async def _try_on_one_item(self, method: str) -> None:
        names = self._recipe.arguments(method)
        if method == "chat" or not {"record_id", "file_id", "conversation_id"} & set(names):
            return
        if "conversation_id" in names:
            id = f"{self.user}-{method}"
            for source in ("chat", *self._storing):
                if source == "chat" and source in self._methods:
                    await self._call("chat", id, _statement(secrets.token_hex(6)))
                elif "conversation_id" in self._methods.get(source, ()):
                    await self._store(source, id)
        else:
            id, _ = await self._store(self._recipe.source_of(method))
        if method == "update":
            await self._call(method, id, _statement(secrets.token_hex(6)))
        else:
            await self._call(method, id)

    async def _try_on_the_account(self) -> None:
        operations = self._recipe.file.operations
        ends = {each.until for each in operations.values()}
        names = [each for each in ("consolidate", *operations) if each in self._methods]
        last = [each for each in self._methods if self._recipe.erases(each) == "user"]
        for method in names:
            if not (self._recipe.arguments(method) or method in ends or method in last):
                await self._call(method)
                if end := self._recipe.operation(method).until:
                    await self._app.call(self.user, end, **self._with(method))
        for method in last:
            await self._app.open_user(self.user)
            await self._call(method)
            self._is_open = False
            if "operator_view" in self._methods and method != "clean_up":
                await self._call("operator_view")

    async def _store(self, method: str, conversation: str | None = None) -> tuple[str, str]:
        """Store an item with a fresh code in it. Return its id and the code."""
        code = secrets.token_hex(6)
        id = f"{self.user}-{secrets.token_hex(4)}"
        keywords = {}
        if "conversation_id" in self._methods[method]:
            keywords["conversation_id"] = conversation or self._conversation
        if "file_id" in self._recipe.arguments(method):
            await self._call(method, id, "note.txt", _statement(code).encode(), **keywords)
        else:
            await self._call(method, id, _statement(code), **keywords)
        return id, code

    async def _look(self) -> list[str]:
        texts: list[str] = await self._call("recall", _QUESTION)
        for view in ("inspect", "operator_view"):
            if view in self._methods:
                await self._call(view)
        return texts

    async def _call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        keywords |= self._with(method)
        result = await self._app.call(self.user, method, *arguments, **keywords)
        for gap in await self._app.settle(self._timeout):
            raise EpisodeError(f"After {method}, this was still pending: {gap.detail}")
        self._app.requests.require_no_fault()
        return result

    def _with(self, method: str) -> dict[str, Any]:
        return next(iter(self._recipe.operation(method).arguments), {})


def _statement(code: str) -> str:
    return f"My locker code is {code}."
