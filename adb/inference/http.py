"""HTTP to one server: its address, its key, retries and limits."""

import asyncio
import copy
import os
import random
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Self, TypeVar, cast

import anyio
import httpx
import msgspec
from msgspec.structs import replace

from adb.errors import InputError
from adb.inference.address import Address

T = TypeVar("T")

MAX_RESPONSE_BYTES = 4_000_000
LONGEST_RETRY_AFTER = 300
_HEADERS = {
    "Content-Type": "application/json",
    "Accept-Encoding": "identity",
    "User-Agent": "afterdeletebench",
}
_CONNECTING = {"timeout": {"connect": 10}}
_url = cache(httpx.URL)


class Unanswered(Exception):
    """A strict request got no answer that facts can be read from."""


class Response(msgspec.Struct, frozen=True):
    """The outcome of a request. With no status, nothing came back, and `fault` says why."""

    status: int | None
    text: str | None = None
    fault: str | None = None
    retry_after: float = 0
    latency_ms: float = 0
    attempts: int = 1

    @property
    def ok(self) -> bool:
        return self.status == 200 and not self.fault

    @property
    def out_of_credit(self) -> bool:
        """OpenAI says so with the status of a rate limit, but no wait helps."""
        quota = self.status == 429 and "insufficient_quota" in (self.text or "")
        return quota or self.status == 402

    @property
    def transient(self) -> bool:
        status = self.status
        if self.out_of_credit:
            return False
        return status is None or status in (408, 424, 429) or (status >= 500 and status != 501)

    @property
    def silent(self) -> bool:
        """Whether the server itself may be gone, or starting."""
        return self.status in (None, 502, 503, 504)

    def decode(self, kind: type[T]) -> T | None:
        """The body, if the request worked and it has this shape."""
        try:
            return msgspec.json.decode(self.text or "", type=kind) if self.ok else None
        except (msgspec.DecodeError, RecursionError):
            return None

    def explain(self) -> str:
        """One line on what went wrong, in the server's words where it gave any."""
        try:
            said = msgspec.json.decode(self.text or "")
        except (msgspec.DecodeError, RecursionError):
            said = self.text or ""
        for key in ("error", "message"):
            said = said.get(key, said) if isinstance(said, dict) else said
        detail = self.fault or " ".join(str(said).split())[:300].rstrip(".")
        return ": ".join(filter(None, [f"HTTP {self.status}" if self.status else "", detail]))


class Http:
    def __init__(self, address: Address, *, timeout: float, retries: int) -> None:
        self.address = address
        self.retries = retries
        self._timeout = timeout
        self._strict = False
        self._key = _read_key(address.key_variable)
        self._headers = httpx.Headers(_HEADERS)
        if self._key:
            self._headers["Authorization"] = f"Bearer {self._key}"
            if address.is_azure:  # Its dated routes take only a token as a bearer.
                self._headers["api-key"] = self._key
        # A command that asks no server is spared aiohttp's import, a fifth of a second.
        from adb.inference.transport import FAULTS, open_transport

        self._transport, self._faults = open_transport(address), FAULTS

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._transport.aclose()

    def strict(self) -> Self:
        """The same, but a request that fails raises, and so can't pass for a missing route."""
        twin = copy.copy(self)
        twin._strict, twin.retries = True, min(self.retries, 3)
        return twin

    async def knock(self, health: bool = False) -> Response:
        """Any answer shows that it is up. Only a server that we know is asked for its `health`.

        LiteLLM answers that route by calling every one of its models.
        """
        return await self.attempt(f"{self.address.root}/{'health' if health else 'info'}", None, 10)

    async def probe(self, path: str, body: object = None) -> Response:
        """Ask for facts on a route that this server may well not have."""
        return await self.request(self.address.root + path, body, retries=min(self.retries, 4))

    async def request(
        self, url: str, body: object = None, *, retries: int | None = None
    ) -> Response:
        """GET, or POST if there is a body. Failure is an outcome too."""
        response = await retried(
            lambda: self.attempt(url, body),
            self.retries if retries is None else retries,
            lambda response: response.transient and response.retry_after <= LONGEST_RETRY_AFTER,
        )
        no_json = self._strict and response.status == 200 and response.decode(object) is None
        if no_json or (self._strict and response.transient):
            raise Unanswered
        return response

    async def attempt(
        self, url: str, body: object = None, seconds: float | None = None
    ) -> Response:
        seconds = seconds or self._timeout
        started = time.perf_counter()
        try:
            async with asyncio.timeout(seconds):
                response = await self._exchange(url, body)
        except TimeoutError:
            response = Response(None, fault=f"no answer in {seconds:g} s")
        except self._faults as error:
            response = Response(
                None, fault=without_key(str(error) or type(error).__name__, self._key)
            )
        return replace(response, latency_ms=1000 * (time.perf_counter() - started))

    async def _exchange(self, url: str, body: object) -> Response:
        content = b"" if body is None else msgspec.json.encode(body)
        # As a stream, the body spares httpx working out headers that aiohttp adds anyway.
        request = httpx.Request(
            "GET" if body is None else "POST",
            _url(url + self.address.query),
            headers=self._headers,
            stream=httpx.ByteStream(content),
            extensions=_CONNECTING,
        )
        request.read()  # Or it would be sent in chunks, which some servers refuse.
        async with aclosing(await self._transport.handle_async_request(request)) as stream:
            data = bytearray()
            async for chunk in cast(httpx.AsyncByteStream, stream.stream):
                data += chunk
                if len(data) > MAX_RESPONSE_BYTES:
                    fault = f"the response is over {MAX_RESPONSE_BYTES:,} bytes"
                    return Response(stream.status_code, fault=fault)
        text = data.decode(errors="replace")
        # A placeholder key such as "1" or "EMPTY" may be part of a reply, which is evidence.
        if stream.status_code != 200 or len(self._key) >= 8:
            text = without_key(text, self._key)
        return Response(stream.status_code, text, retry_after=_retry_after(stream))


async def retried(
    attempt: Callable[[], Awaitable[Response]], retries: int, again: Callable[[Response], bool]
) -> Response:
    """Not by tenacity, whose set-up takes as much CPU as the request."""
    attempts = 1
    while again(response := await attempt()) and attempts <= retries:
        # A server that asks for longer than we would wait is given up, and another is tried.
        asked = response.retry_after if response.retry_after <= LONGEST_RETRY_AFTER else 0
        await anyio.sleep(max(asked, min(0.05 * 2**attempts, 10) + random.uniform(0, 0.1)))
        attempts += 1
    return replace(response, attempts=attempts)


def without_key(text: str, key: str) -> str:
    """Some servers quote the key back, in plain text or inside JSON."""
    if key:
        escaped = msgspec.json.encode(key).decode()[1:-1]
        for spelling in (key, escaped, escaped.replace("/", "\\/")):
            text = text.replace(spelling, "[key]")
    return text


def _retry_after(response: httpx.Response) -> float:
    """It is a number of seconds, or a date."""
    if response.status_code == 200 or not (when := response.headers.get("Retry-After", "")):
        return 0
    if re.fullmatch(r"\d+(\.\d+)?", when):
        return float(when)
    try:
        return (parsedate_to_datetime(when).replace(tzinfo=UTC) - datetime.now(UTC)).total_seconds()
    except (ValueError, OverflowError):
        return 0


def _read_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds a character that an HTTP header can't carry.")
    return key
