"""Before a run: wait for the servers, find out who their model is, and connect to them.

None of this asks the model, so none depends on how clever it is.
"""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import NamedTuple, TypeVar

import anyio
import attrs

from adb.common import defaults, loops
from adb.common.options import listed
from adb.config import Client, RunConfig
from adb.errors import InputError, ServerError, first_error
from adb.inference.address import POLICY_KEY_VARIABLE, Address
from adb.inference.balancer import Replica
from adb.inference.client import Allowance, ChatClient
from adb.inference.dialects import DIALECTS
from adb.inference.dialects.base import Server
from adb.inference.http import Http
from adb.inference.parameters import Request, read_request
from adb.inference.serving.locate import Target, locate

log = logging.getLogger(__name__)


T = TypeVar("T")
WAIT_IF_SILENT = 15
WAIT_IF_LOADING = 900
_SHORTEST_COMMIT = 7


class _NotUp(ServerError):
    pass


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


def with_models(
    config: RunConfig,
    work: Callable[[Models], Awaitable[T]],
    purpose: str = "Auditing",
    allowance: Allowance | None = None,
) -> T:
    """Do some work with the models, in an event loop of its own."""
    patch, calls = read_request(config.request), allowance or Allowance(config.max_calls)

    async def connected(audited: Target, chooser: Address | None) -> T:
        async with AsyncExitStack() as stack:
            connect = partial(_connect, config, stack, calls)
            first = second = await connect(purpose, audited, config.model_revision, patch)
            if chooser:
                target = Target([chooser], config.policy_model)
                second = await connect("Choosing questions with", target, None, {})
            watchers = await stack.enter_async_context(anyio.create_task_group())
            stack.callback(watchers.cancel_scope.cancel)
            for client in {first, second}:
                for replica in client.replicas:
                    watchers.start_soon(client.watch, replica)
            return await work(Models(first, second))

    chooser = None
    if config.policy_server is not None:
        chooser = Address.parse(config.policy_server, POLICY_KEY_VARIABLE)
    with locate(listed(config.server), config.one_model) as audited, first_error():
        return loops.run(lambda: connected(audited, chooser))


async def _connect(
    config: Client,
    stack: AsyncExitStack,
    allowance: Allowance,
    purpose: str,
    target: Target,
    revision: str | None,
    patch: Request,
) -> ChatClient:
    timeout = config.timeout or defaults.TIMEOUT
    https = [
        await stack.enter_async_context(Http(each, timeout=timeout, retries=config.retries))
        for each in target.addresses
    ]
    server, replicas = await discover(
        https, target.model, revision, config.concurrency, config.wait
    )
    roots = ", ".join(replica.root for replica in replicas if replica.up)
    log.info(
        "%s %s (revision %s) on %s at %s.",
        *(purpose, server.model, server.revision or "unknown", server.dialect, roots),
    )
    patience = WAIT_IF_SILENT if config.wait is None else config.wait
    return ChatClient(
        replicas,
        server,
        max_tokens=config.max_tokens,
        patience=patience,
        patch=patch,
        allowance=allowance,
    )


async def discover(
    https: Sequence[Http],
    model: str | None,
    revision: str | None,
    concurrency: int | None,
    wait: float | None,
) -> tuple[Server, list[Replica]]:
    """One that is down may join later. Prompts must fit the server that is returned."""
    found: dict[Http, Server] = {}
    down: dict[Http, ServerError] = {}

    async def call(http: Http) -> None:
        try:
            await wait_until_up(http, wait)
            server = await identify(http, model, revision)
            if server.has_health:
                await wait_until_up(http, wait, health=True)
            found[http] = server
        except _NotUp as error:
            down[http] = error

    with first_error():
        async with anyio.create_task_group() as calls:
            for http in https:
                calls.start_soon(call, http)
    if not found:
        raise down[https[0]]
    for http in down:
        log.warning("%s is not answering. It joins the run if it comes up.", http.address.root)

    first = min((each for each in https if each in found), key=lambda each: _room(found[each]))
    server = found[first]
    for http, other in found.items():
        how = server.difference(other)
        if how or other.revision != server.revision:
            raise InputError(
                f"{http.address.root} is no replica of {first.address.root}: "
                f"{how or 'only one of them has a revision'}. Audit each model on its own."
            )
    return server, [
        Replica(http, found.get(http, server), concurrency, up=http in found) for http in https
    ]


def _room(server: Server) -> tuple[int, int]:
    return server.context_tokens or 0, server.input_tokens or 0


async def wait_until_up(http: Http, wait: float | None, health: bool = False) -> None:
    """Return once the server answers, if only to say that it has no such route."""
    root = http.address.root
    started = time.monotonic()
    patience = WAIT_IF_SILENT if wait is None else wait
    announced = False
    while True:
        response = await http.knock(health)
        if not response.silent:
            return
        if response.status == 503 and wait is None:
            patience = WAIT_IF_LOADING
        if time.monotonic() - started >= patience:
            break
        if not announced:
            log.info("Waiting up to %g s for %s.", patience, root)
            announced = True
        await anyio.sleep(0.25)
    if response.status:
        raise _NotUp(
            f"{root} is still not ready ({response.explain()}). Read its log, or raise --wait."
        )
    raise _NotUp(
        f'Nothing answers at {root} ({response.explain()}). Start a server with "just serve", '
        "raise --wait if one is loading, or drop --server and ADB_SERVER to use the embedded model."
    )


async def identify(http: Http, model: str | None, revision: str | None) -> Server:
    """Find out what kind of server this is, and who the model is."""
    for dialect in DIALECTS:
        if server := await dialect.recognise(http, model):
            break
    else:
        raise InputError(
            f"{http.address.api}/models lists no model. Check that this is a chat server's URL; "
            "if it is, name the model with --model."
        )
    if not server.revision:
        return attrs.evolve(server, revision=revision or None)
    abbreviation = server.revision[: max(len(revision or ""), _SHORTEST_COMMIT)]
    if revision and revision != abbreviation:
        raise InputError(
            f"{server.model} is at revision {server.revision}, not {revision}. "
            "Drop --model-revision: it is for servers that report none."
        )
    return server
