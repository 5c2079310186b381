"""Reaching the models of one command: the audited one, and the one that a policy may ask."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import NamedTuple, TypeVar

import attrs

from adb import defaults, loops
from adb.errors import InputError, check_ranges
from adb.inference.address import POLICY_KEY_VARIABLE, Address
from adb.inference.client import ChatClient
from adb.inference.http import Http
from adb.inference.preflight import identify, wait_until_up
from adb.inference.serving.locate import Target, locate

log = logging.getLogger(__name__)

T = TypeVar("T")


class Models(NamedTuple):
    """`chooser` picks a prompted policy's questions. By default it is the audited model."""

    audited: ChatClient
    chooser: ChatClient

    @property
    def halted(self) -> str | None:
        return self.audited.halted or self.chooser.halted


@attrs.frozen(kw_only=True)
class Access:
    """The flags that say where the models are, and how to ask them."""

    server: str | None = None
    model: str | None = None
    model_revision: str | None = None
    policy_server: str | None = None
    policy_model: str | None = None
    max_tokens: int = defaults.MAX_TOKENS
    concurrency: int | None = None
    timeout: float | None = None
    retries: int = defaults.RETRIES
    wait: float | None = None

    def __attrs_post_init__(self) -> None:
        check_ranges(
            concurrency=self.concurrency,
            max_tokens=self.max_tokens,
            timeout=self.timeout,
            retries=self.retries,
            wait=self.wait,
        )
        if self.policy_model and not self.policy_server:
            raise InputError("--policy-model names a model on --policy-server. Give that too.")

    def run(self, work: Callable[[Models], Awaitable[T]], purpose: str = "Auditing") -> T:
        """Do some work with the models, in an event loop of its own."""

        async def connected(audited: Target, chooser: Address | None) -> T:
            async with AsyncExitStack() as stack:
                first = second = await self._client(stack, purpose, audited, self.model_revision)
                if chooser:
                    target = Target(chooser, self.policy_model)
                    second = await self._client(stack, "Choosing questions with", target, None)
                return await work(Models(first, second))

        chooser = None
        if self.policy_server is not None:
            chooser = Address.parse(self.policy_server, POLICY_KEY_VARIABLE)
        with locate(self.server, self.model) as audited:
            return loops.run(lambda: connected(audited, chooser))

    async def _client(
        self, stack: AsyncExitStack, purpose: str, target: Target, revision: str | None
    ) -> ChatClient:
        http = Http(target.address, timeout=self.timeout or defaults.TIMEOUT, retries=self.retries)
        await stack.enter_async_context(http)
        await wait_until_up(http, self.wait)
        found = await identify(http, target.model, revision)
        log.info(
            "%s %s (revision %s) on %s at %s.",
            *(purpose, found.model, found.revision or "unknown", found.dialect, http.address.root),
        )
        return ChatClient(http, found, max_tokens=self.max_tokens, concurrency=self.concurrency)
