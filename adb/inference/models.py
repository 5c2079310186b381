"""Reaching the models of one command: the audited one, and the one that a policy may ask."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple, TypeVar

import anyio
import attrs

from adb import defaults, loops
from adb.errors import InputError, check_ranges, first_error
from adb.inference.address import POLICY_KEY_VARIABLE, Address
from adb.inference.client import ChatClient
from adb.inference.http import Http
from adb.inference.muster import muster
from adb.inference.preflight import WAIT_IF_SILENT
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

    @property
    def confirmed_at(self) -> float:
        """The replies from before this time are known to be these models'."""
        return min(replica.confirmed_at for client in self for replica in client.replicas)


@attrs.frozen(kw_only=True)
class Access:
    """The flags that say where the models are, and how to ask them."""

    # Several are replicas of one model.
    server: str | Sequence[str] | None = None
    model: str | None = None
    model_revision: str | None = None
    policy_server: str | None = None
    policy_model: str | None = None
    max_tokens: int = defaults.MAX_TOKENS
    concurrency: int | None = None
    timeout: float | None = None
    retries: int = defaults.RETRIES
    wait: float | None = None
    # The address of a Ray cluster that plays the episodes.
    ray: str | None = None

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

    @property
    def servers(self) -> Sequence[str]:
        return [self.server] if isinstance(self.server, str) else self.server or []

    def run(self, work: Callable[[Models], Awaitable[T]], purpose: str = "Auditing") -> T:
        """Do some work with the models, in an event loop of its own."""

        async def connected(audited: Target, chooser: Address | None) -> T:
            async with AsyncExitStack() as stack:
                first = second = await self._client(stack, purpose, audited, self.model_revision)
                if chooser:
                    target = Target([chooser], self.policy_model)
                    second = await self._client(stack, "Choosing questions with", target, None)
                watchers = await stack.enter_async_context(anyio.create_task_group())
                stack.callback(watchers.cancel_scope.cancel)
                for client in {first, second}:
                    for replica in client.replicas:
                        watchers.start_soon(client.watch, replica)
                return await work(Models(first, second))

        chooser = None
        if self.policy_server is not None:
            chooser = Address.parse(self.policy_server, POLICY_KEY_VARIABLE)
        with locate(self.servers, self.model) as audited, first_error():
            return loops.run(lambda: connected(audited, chooser))

    async def _client(
        self, stack: AsyncExitStack, purpose: str, target: Target, revision: str | None
    ) -> ChatClient:
        timeout = self.timeout or defaults.TIMEOUT
        https = [
            await stack.enter_async_context(Http(each, timeout=timeout, retries=self.retries))
            for each in target.addresses
        ]
        server, replicas = await muster(https, target.model, revision, self.concurrency, self.wait)
        roots = ", ".join(replica.root for replica in replicas if replica.up)
        log.info(
            "%s %s (revision %s) on %s at %s.",
            *(purpose, server.model, server.revision or "unknown", server.dialect, roots),
        )
        patience = WAIT_IF_SILENT if self.wait is None else self.wait
        return ChatClient(replicas, server, max_tokens=self.max_tokens, patience=patience)
