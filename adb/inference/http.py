"""HTTP to one server: its address, its key, retries and limits."""

import os
import re
import time
from collections.abc import Callable
from typing import Self, TypeVar

import anyio
import attrs
import httpx
import msgspec
import tenacity

from adb.errors import InputError
from adb.inference.address import Address

T = TypeVar("T")

MAX_RESPONSE_BYTES = 4_000_000
_LONGEST_RETRY_AFTER = 120.0
_BACK_OFF = tenacity.wait_exponential(0.1, max=10) + tenacity.wait_random(0, 0.1)
# llama-server drops connections that idle for 5 s.
_LIMITS = httpx.Limits(keepalive_expiry=4)


@attrs.frozen
class Response:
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
    def transient(self) -> bool:
        status = self.status
        return status is None or status in (408, 424, 429) or (status >= 500 and status != 501)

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
        self._key = _read_key(address.key_variable)
        self._tls = httpx.create_ssl_context()
        # One client shared by many tasks is several times slower than a client for each.
        self._idle: list[httpx.AsyncClient] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        with anyio.CancelScope(shield=True):
            for client in self._idle:
                await client.aclose()

    async def probe(self, path: str, body: object = None) -> Response:
        """Ask for facts on a route that this server may well not have."""
        return await self.request(self.address.root + path, body, retries=min(self.retries, 4))

    async def request(
        self,
        url: str,
        body: object = None,
        *,
        retries: int | None = None,
        seconds: float | None = None,
        again: Callable[[Response], bool] = lambda response: response.transient,
    ) -> Response:
        """GET, or POST if there is a body. Failure is an outcome too, so this never raises."""
        retrying = tenacity.AsyncRetrying(
            sleep=anyio.sleep,
            retry=tenacity.retry_if_result(again),
            stop=tenacity.stop_after_attempt(1 + (self.retries if retries is None else retries)),
            wait=lambda state: max(_BACK_OFF(state), _last(state).retry_after),
            retry_error_callback=_last,
        )
        response: Response = await retrying(self._attempt, url, body, seconds or self._timeout)
        return attrs.evolve(response, attempts=retrying.statistics["attempt_number"])

    async def _attempt(self, url: str, body: object, seconds: float) -> Response:
        client = self._idle.pop() if self._idle else self._new_client()
        started = time.perf_counter()
        try:
            with anyio.fail_after(seconds):
                response = await self._exchange(client, url, body)
        except TimeoutError:
            response = Response(None, fault=f"no answer in {seconds:g} s")
        except httpx.RequestError as error:
            response = Response(
                None, fault=without_key(str(error) or type(error).__name__, self._key)
            )
        finally:
            self._idle.append(client)
        return attrs.evolve(response, latency_ms=1000 * (time.perf_counter() - started))

    async def _exchange(self, client: httpx.AsyncClient, url: str, body: object) -> Response:
        method, content = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
        async with client.stream(method, url, content=content) as stream:
            data = bytearray()
            async for chunk in stream.aiter_bytes():
                data += chunk
                if len(data) > MAX_RESPONSE_BYTES:
                    fault = f"the response is over {MAX_RESPONSE_BYTES:,} bytes"
                    return Response(stream.status_code, fault=fault)
        text = data.decode(errors="replace")
        # A placeholder key such as "1" or "EMPTY" may be part of a reply, which is evidence.
        if stream.status_code != 200 or len(self._key) >= 8:
            text = without_key(text, self._key)
        return Response(stream.status_code, text, retry_after=_retry_after(stream.headers))

    def _new_client(self) -> httpx.AsyncClient:
        headers = {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        return httpx.AsyncClient(
            headers=headers,
            verify=self._tls,
            limits=_LIMITS,
            timeout=httpx.Timeout(None, connect=10),
            # Secrets meant for this machine must not leave it through HTTP_PROXY.
            trust_env=not self.address.is_loopback,
        )


def without_key(text: str, key: str) -> str:
    """Some servers quote the key back, in plain text or inside JSON."""
    if key:
        escaped = msgspec.json.encode(key).decode()[1:-1]
        for spelling in (key, escaped, escaped.replace("/", "\\/")):
            text = text.replace(spelling, "[key]")
    return text


def _last(state: tenacity.RetryCallState) -> Response:
    assert state.outcome is not None
    response: Response = state.outcome.result()
    return response


def _retry_after(headers: httpx.Headers) -> float:
    seconds = headers.get("Retry-After", "")
    return min(float(seconds), _LONGEST_RETRY_AFTER) if re.fullmatch(r"\d+(\.\d+)?", seconds) else 0


def _read_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds a character that an HTTP header can't carry.")
    return key
