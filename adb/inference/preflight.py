"""The checks before a run. None of them asks the model, so none depends on how clever it is."""

import logging
import time
from collections.abc import Sequence

import anyio
import attrs

from adb.errors import InputError, ServerError
from adb.inference.client import ChatClient
from adb.inference.dialects import DIALECTS
from adb.inference.dialects.base import Server
from adb.inference.http import Http
from adb.parsing import normalise
from adb.schemas.chat import Message

log = logging.getLogger(__name__)

WAIT_IF_SILENT = 15
WAIT_IF_LOADING = 900
_SHORTEST_COMMIT = 7


async def wait_until_up(http: Http, wait: float | None) -> None:
    """Return once the server answers. One without a health route counts as up."""
    root = http.address.root
    started = time.monotonic()
    patience = WAIT_IF_SILENT if wait is None else wait
    announced = False
    while True:
        response = await http.attempt(f"{root}/health", seconds=10)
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
        raise ServerError(
            f"{root} is still not ready ({response.explain()}). Read its log, or raise --wait."
        )
    raise ServerError(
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


async def check_prompt(
    client: ChatClient, messages: Sequence[Message], of: str, max_tokens: int | None = None
) -> str | None:
    """Refuse a prompt that the model wouldn't get whole. Return a caveat if that can't be told."""
    server, max_tokens = client.server, max_tokens or client.max_tokens
    rendered = await client.render(client.request(messages, max_tokens))
    if rendered is None:
        return server.unchecked
    limits = [server.context_tokens - max_tokens] if server.context_tokens else []
    limits += [server.input_tokens] if server.input_tokens else []
    if limits and rendered.tokens > min(limits):
        raise InputError(
            f"The prompt for {of} is too long: up to {rendered.tokens:,} tokens, where "
            f"{server.model} has room for {max(0, min(limits)):,} beside a reply of "
            f"{max_tokens}. Shorten the dossier, lower --max-tokens, or serve a longer "
            f"context.{'' if rendered.text is not None else ' ' + server.unchecked}"
        )
    if rendered.text is None:
        return server.unchecked
    if lost := _first_lost_line(messages, rendered.text):
        raise InputError(
            f"The chat template of {server.model} drops part of the prompt for {of}, from "
            f"{lost[:60]!r}. The model would not see the whole memory. Serve it with a template "
            "that keeps every user and assistant message."
        )
    return None


def _first_lost_line(messages: Sequence[Message], rendered: str) -> str | None:
    # Templates trim and tokenisers respell white space, so compare letters and digits only.
    text, position = normalise(rendered), 0
    for line in (line for message in messages for line in message.content.splitlines()):
        needle = normalise(line)
        if (found := text.find(needle, position)) < 0:
            return line
        position = found + len(needle)
    return None
