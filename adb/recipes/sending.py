"""Sending a recipe's requests, and judging their replies."""

import base64
import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import anyio
import httpx

from adb.common.passwords import without_passwords
from adb.errors import EpisodeError
from adb.plugins import describe
from adb.recipes.schema import Conditions, Request
from adb.recipes.values import (
    PRIVATE,
    Values,
    as_text,
    fill,
    fill_path,
    fill_text,
    has_stem,
    names_in,
    select,
)

MAX_REPLY_BYTES = 64_000_000
_SHOWN = 600
_LONGEST_PAUSE = 0.5


class Passwords(list[str]):
    """Every credential that the run knows of."""

    def add(self, value: str) -> None:
        """Note a credential. Of a URL, only the password and private parameters are one."""
        found = [value]
        if "://" in value:
            url = urlsplit(value)
            found = [each for key, each in parse_qsl(url.query) if PRIVATE.search(key)]
            found.append(url.password or "")
        for each in filter(None, found):
            self.extend({each, unquote(each), quote(each, safe="")}.difference(self))

    def hide(self, text: str) -> str:
        return without_passwords(text, self)


class Reply(NamedTuple):
    status: int
    # Its JSON, or else its text.
    value: Any
    # Whether its status is one that the request allows, such as 404.
    is_absent: bool = False


class Sender:
    """One party's connection to the application, with cookies of its own."""

    def __init__(
        self,
        url: str,
        transport: httpx.AsyncBaseTransport,
        timeout: float,
        hooks: Mapping[str, Callable[..., Any]],
    ) -> None:
        # It holds nothing but cookies. Closing it would close the shared transport.
        self._client = httpx.AsyncClient(base_url=url, transport=transport, timeout=None)
        self._timeout = timeout
        self._hooks = hooks

    async def send(self, request: Request, values: Values, headers: Mapping[str, str]) -> Reply:
        """Send a request, as often as `until` needs. Anything but success raises."""
        headers = {**headers, **headers_from(request.headers, values)}
        reply, pause = None, 0.02
        with anyio.move_on_after(self._timeout):
            while True:
                if request.python:
                    reply = await self._run_hook(request.python, values, headers)
                else:
                    reply = await self._exchange(request, values, headers)
                if reply.is_absent or not _unmet(request.until, reply.value):
                    _check(request, reply)
                    return reply
                await anyio.sleep(pause)
                pause = min(pause * 1.5, _LONGEST_PAUSE)
        if reply is None:
            raise EpisodeError(f"It had no answer in {self._timeout:g} s. Raise --timeout.")
        raise _failure(f"`until` was not met in {self._timeout:g} s.", reply)

    async def _exchange(self, request: Request, values: Values, headers: dict[str, str]) -> Reply:
        method, path = str(request.send).split()
        query = {fill_text(k, values): fill_text(v, values) for k, v in request.query.items()}
        form = {fill_text(k, values): as_text(fill(v, values)) for k, v in request.form.items()}
        files = None
        if request.file:
            files = {request.file: (values["name"], base64.b64decode(values["base64"]))}
        try:
            # With a second slash, the path's first part would be read as a host.
            url = httpx.URL("/" + fill_path(path, values).lstrip("/"))
            async with self._client.stream(
                method.upper(),
                url.copy_merge_params(query) if query else url,
                headers=headers,
                json=fill(request.json, values),
                data=form or None,
                files=files,
            ) as response:
                body = bytearray()
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise EpisodeError(f"Its reply is over {MAX_REPLY_BYTES:,} bytes long.")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise EpisodeError(f"It failed with {type(error).__name__}: {error}") from None
        status = response.status_code
        reply = Reply(status, _parse(body.decode(errors="replace")), status in request.allow)
        if not (response.is_success or reply.is_absent):
            raise _failure("It was refused.", reply)
        # Single-page applications answer any unknown path with their start page, and 200.
        is_html = response.headers.get("content-type", "").startswith("text/html")
        is_page = is_html and isinstance(reply.value, str) and bool(reply.value)
        if is_page and not reply.is_absent and request.returns != "$":
            raise _failure("It got a web page. If that is right, add `returns: $`.", reply)
        return reply

    async def _run_hook(self, name: str, values: Values, headers: dict[str, str]) -> Reply:
        def run(client: httpx.Client) -> Any:
            with client:
                return json.loads(json.dumps(self._hooks[name](dict(values), client)))

        def refuse_errors(response: httpx.Response) -> None:
            if response.status_code in (401, 403, 408, 429) or response.is_server_error:
                response.raise_for_status()

        client = httpx.Client(
            base_url=self._client.base_url,
            auth=self._client.auth,
            headers=headers,
            cookies=self._client.cookies.jar,
            timeout=self._timeout,
            trust_env=False,
            event_hooks={"response": [refuse_errors]},
        )
        try:
            value = await anyio.to_thread.run_sync(partial(run, client), abandon_on_cancel=True)
        except (Exception, SystemExit) as error:
            raise EpisodeError(describe("It", error)) from None
        return Reply(200, value)


def headers_from(templates: Mapping[str, Any], values: Values) -> dict[str, str]:
    headers = {name: fill_text(each, values) for name, each in templates.items()}
    for name, text in headers.items():
        if not (f"{name}{text}".isascii() and f"{name}{text}".isprintable()):
            raise EpisodeError(f"The header {name} would hold a line break or non-ASCII text.")
    return headers


def known_headers(templates: Mapping[str, Any], values: Values) -> dict[str, str]:
    """Fill the headers whose values are known. Before signing in, there is no token to send."""
    ready = {name: each for name, each in templates.items() if names_in(each) <= values.keys()}
    return headers_from(ready, values)


def saved_from(request: Request, reply: Reply) -> dict[str, Any]:
    saved = {}
    for name, path in request.save.items():
        found = [each for each in select(path, reply.value) if each is not None]
        if len(found) != 1:
            raise _failure(f"{path} must match one value, and matches {len(found)}.", reply)
        saved[name] = found[0]
    return saved


def returned_from(request: Request, reply: Reply) -> list[Any]:
    if reply.is_absent:
        return []
    return select(request.returns or "$", reply.value)


def _check(request: Request, reply: Reply) -> None:
    if reply.is_absent:
        return
    if path := _unmet(request.expect, reply.value):
        raise _failure(f"{path} is not {json.dumps(request.expect[path])}.", reply)
    # An error with status 200 must not read as an empty list.
    if request.returns not in (None, "prompt") and not has_stem(str(request.returns), reply.value):
        raise _failure(f"Its reply has nothing like {request.returns}.", reply)


def _unmet(conditions: Conditions, reply: Any) -> str | None:
    """Return the path of the first condition that the reply doesn't meet."""
    for path, wanted in conditions.items():
        found = select(path, reply)
        if any(each != wanted for each in found) or (wanted is not None and not found):
            return path
    return None


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _failure(what: str, reply: Reply) -> EpisodeError:
    text = as_text(_masked(reply.value))
    cut = "…" if len(text) > _SHOWN else ""
    return EpisodeError(f"{what} The reply was {reply.status}: {text[:_SHOWN]}{cut}")


def _masked(value: Any, depth: int = 0) -> Any:
    """Hide what looks like a credential. A reply that failed may hold one that we don't know."""
    if depth > 20:
        return "…"
    if isinstance(value, list):
        return [_masked(each, depth + 1) for each in value]
    if isinstance(value, dict):
        return {
            key: "[password]" if PRIVATE.search(key) else _masked(each, depth + 1)
            for key, each in value.items()
        }
    return value


def flatten(values: Iterable[Any]) -> list[str]:
    """Turn what a path matched into texts, with nothing in them escaped."""
    return ["\n".join(_leaves(each)) for each in values if each is not None]


def _leaves(value: Any) -> list[str]:
    leaves, waiting = [], [value]
    while waiting:
        each = waiting.pop()
        if isinstance(each, dict):
            waiting += reversed([part for item in each.items() for part in item])
        elif isinstance(each, list):
            waiting += reversed(each)
        else:
            leaves.append(as_text(each))
    return leaves
