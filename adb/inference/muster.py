"""Before a run: are these servers replicas of one model?"""

import logging
from collections.abc import Sequence

import anyio

from adb.errors import InputError, ServerError, first_error
from adb.inference.dialects.base import Server
from adb.inference.http import Http
from adb.inference.preflight import identify, wait_until_up
from adb.inference.replica import Replica

log = logging.getLogger(__name__)


async def muster(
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
        except ServerError as error:
            down[http] = error
        else:
            found[http] = await identify(http, model, revision)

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
