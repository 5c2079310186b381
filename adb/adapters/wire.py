"""What one connection carried, with the framing undone that would hide a secret from the search."""

import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import cramjam
import h11

from adb.residue.decoders import MAX_BYTES

_REQUEST = re.compile(rb"[A-Z]{3,10} \S+ HTTP/1\.[01]\r\n")
_UNREADABLE = {
    b"PRI * HTTP/2.0": "it is HTTP/2, whose headers are compressed",
    b"SSH-": "it is SSH",
}
# The routes of OpenAI, Anthropic, Gemini, Ollama and Bedrock, in that order.
_CHAT_ROUTE = re.compile(
    rb"(/completions|/responses|/v1/messages|:(stream)?(generateContent|rawPredict)"
    rb"|/api/(chat|generate)|/model/.+/(converse|invoke)[\w-]*)/?(\?|$)",
    re.IGNORECASE,
)
_OWN_ROUTE = re.compile(rb"/api/(chat|generate)")
_LONGEST_HEAD = 1 << 20
_SEAM = 200
# WebSocket's opcodes from here on are for control, and this bit says that a message is deflated.
_CONTROL, _DEFLATED = 8, 0x40


class Wire:
    """It is fed one side of a connection."""

    def __init__(self) -> None:
        # Why some of it can't be read, and whether it held a request to a chat model.
        self.unreadable = ""
        self.asks_chat_model = False
        # If the last `take` went on where the one before had stopped, the bytes on both sides.
        self.seam: tuple[bytes, bytes] | None = None
        self._tail = b""
        self._new = bytearray()
        self._http: h11.Connection | None = None
        self._request: h11.Request | None = None
        self._body = bytearray()
        self._frames: bytearray | None = None
        self._message = bytearray()
        self._is_deflated = False
        self._inflater: Any = None

    def feed(self, data: bytes) -> None:
        self._new += data

    def take(self) -> Iterator[bytes]:
        """Give what is new. What was given before would seem to have been sent again."""
        data, self._new, self.seam = bytes(self._new), bytearray(), None
        if self._frames is not None:
            yield from self._messages(data)
        elif self._http or _REQUEST.match(data):
            yield from self._requests(data)
        else:
            for start, why in _UNREADABLE.items():
                if data.startswith(start):
                    self.unreadable = why
            yield self._continued(data)

    def _continued(self, data: bytes) -> bytes:
        if self._tail and data:
            self.seam = self._tail, data[:_SEAM]
        self._tail = (self._tail + data[-_SEAM:])[-_SEAM:]
        return data

    def _requests(self, data: bytes) -> Iterator[bytes]:
        self._http = self._http or h11.Connection(h11.SERVER, _LONGEST_HEAD)
        self._http.receive_data(data)
        while self._http:
            try:
                event = self._http.next_event()
            except h11.RemoteProtocolError:
                self._http = self._request = None
                yield data
                return
            if isinstance(event, h11.Request):
                self._request, self._inflater, self._tail = event, None, b""
                yield b"\n".join([event.target, *map(b": ".join, event.headers)])
            elif isinstance(event, h11.Data):
                self._body += event.data
            elif isinstance(event, h11.EndOfMessage):
                yield from self._body_so_far(is_whole=True)
                yield from self._after_request(self._http.trailing_data[0])
            else:
                yield from self._body_so_far(is_whole=False)
                return

    def _after_request(self, rest: bytes) -> Iterator[bytes]:
        is_websocket = self._header(b"upgrade") == b"websocket"
        self._http = self._request = self._inflater = None
        self._tail = b""
        if is_websocket:
            self._frames = bytearray()
            yield from self._messages(rest)
        elif _REQUEST.match(rest):
            self._http = h11.Connection(h11.SERVER, _LONGEST_HEAD)
            self._http.receive_data(rest)
        elif rest:
            yield rest

    def _body_so_far(self, *, is_whole: bool) -> Iterator[bytes]:
        encoding = self._header(b"content-encoding")
        is_zlib = encoding in (b"gzip", b"deflate")
        if not self._request or not (is_whole or is_zlib or not encoding):
            return
        body, self._body = bytes(self._body), bytearray()
        if is_zlib and body:
            # Some clients send "deflate" without zlib's header.
            has_header = encoding == b"gzip" or body.startswith(b"\x78")
            body = self._inflated(body, 32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
        elif encoding == b"br":
            with suppress(cramjam.DecompressionError):
                body = bytes(cramjam.brotli.decompress(body))
        self.asks_chat_model |= _is_for_chat_model(self._request.target, body)
        yield self._continued(body)

    def _header(self, name: bytes) -> bytes:
        return dict(self._request.headers).get(name, b"").lower() if self._request else b""

    def _messages(self, data: bytes) -> Iterator[bytes]:
        """A WebSocket client masks every frame with a key of its own (RFC 6455, 5.2)."""
        assert self._frames is not None
        frames = self._frames
        frames += data
        while len(frames) >= 2:
            first, size = frames[0], frames[1] & 0x7F
            start = {126: 4, 127: 10}.get(size, 2)
            size = int.from_bytes(frames[2:start]) if start > 2 else size
            end = start + 4 + size
            if not frames[1] & 0x80:  # The server refused the upgrade, so this is no frame.
                self._frames = None
                yield bytes(frames)
                return
            if len(frames) < end:
                return
            key = (frames[start : start + 4] * (size // 4 + 1))[:size]
            payload = (int.from_bytes(frames[start + 4 : end]) ^ int.from_bytes(key)).to_bytes(size)
            del frames[:end]
            if (opcode := first & 0x0F) >= _CONTROL:
                yield payload
                continue
            if opcode:
                self._is_deflated = bool(first & _DEFLATED)
            self._message += payload
            if first & 0x80:
                message, self._message = bytes(self._message), bytearray()
                if self._is_deflated:
                    message = self._inflated(message + b"\0\0\xff\xff", -zlib.MAX_WBITS)
                yield message

    def _inflated(self, data: bytes, window: int) -> bytes:
        self._inflater = self._inflater or zlib.decompressobj(window)
        try:
            inflated: bytes = self._inflater.decompress(data, MAX_BYTES)
        except zlib.error:
            self.unreadable = "its compressed data is damaged"
            return data
        if self._inflater.unconsumed_tail:
            self.unreadable = f"it unpacks to over {MAX_BYTES:,} bytes"
        return inflated + bytes(self._inflater.unused_data)


def _is_for_chat_model(route: bytes, body: bytes) -> bool:
    """A memory's own server takes `messages` too, so the route or a model's setting must agree."""
    is_chat_route = _CHAT_ROUTE.search(route)
    if not (is_chat_route or b'"messages"' in body):
        return False
    try:
        fields = set(json.loads(body))
    except (ValueError, TypeError, RecursionError):
        return False
    if {"model", "messages"} <= fields and fields & {
        "max_tokens",
        "temperature",
        "stream",
        "tools",
    }:
        return True
    if _OWN_ROUTE.search(route) and "model" not in fields:  # Any application may have this one.
        return False
    return bool(is_chat_route and fields & {"messages", "prompt", "contents", "input"})
