"""Inside the memory's process: what only Python knows of its traffic.

The kernel shows ciphertext and IP addresses. This adds the plain text and the hosts' names.
"""

import functools
import os
import socket
import ssl
import weakref
from collections.abc import Callable
from typing import Any

from adb.adapters.process.watch_events import Event, Journal


def hello_of(data: bytes) -> str:
    """Return the random number of a TLS ClientHello, which names its connection, or nothing."""
    is_hello = data[:2] == b"\x16\x03" and data[5:6] == b"\x01" and len(data) > 43
    return data[11:43].hex() if is_hello else ""


def report_traffic(journal: Journal) -> None:
    # asyncio's TLS knows no socket, but writes to a buffer. Its hello ties it to the right one.
    buffers: weakref.WeakKeyDictionary[ssl.SSLObject, ssl.MemoryBIO] = weakref.WeakKeyDictionary()
    hellos: weakref.WeakKeyDictionary[ssl.SSLObject, str] = weakref.WeakKeyDictionary()

    resolve = socket.getaddrinfo

    @functools.wraps(resolve)
    def getaddrinfo(host: Any, port: Any, *more: Any, **keywords: Any) -> Any:
        name = host.decode(errors="replace") if isinstance(host, bytes) else host or ""
        try:
            found = resolve(host, port, *more, **keywords)
        except socket.gaierror:
            if port and not keywords.get("flags", 0) & socket.AI_NUMERICHOST:
                journal.note(Event("tried", f"{name}:{port}"))
            raise
        for each in found:
            if each[4][0] != name:
                journal.note(Event("host", name, data=str(each[4][0]).encode()))
        return found

    def sent_on_socket(size: int, tls: ssl.SSLSocket, data: Any = b"", *_: Any, **__: Any) -> None:
        if not tls.server_side and tls.version():
            journal.record(Event("plain", stream=_link_of(tls), data=bytes(data)[:size]))

    def wrapped(
        tls: ssl.SSLObject, _: Any, incoming: Any, outgoing: Any, *__: Any, **___: Any
    ) -> None:
        buffers[tls] = outgoing

    def find_hello(tls: ssl.SSLObject) -> None:
        if (outgoing := buffers.pop(tls, None)) is not None:
            outgoing.write(pending := outgoing.read())
            if hello := hello_of(pending):
                hellos[tls] = hello
                journal.record(Event("plain", stream=hello))

    def sent_on_buffer(size: int, tls: ssl.SSLObject, data: Any) -> None:
        if tls in hellos:
            journal.record(Event("plain", stream=hellos[tls], data=bytes(data)[:size]))

    socket.getaddrinfo = getaddrinfo
    _after(ssl.SSLSocket, "send", sent_on_socket)
    _after(ssl.SSLSocket, "write", sent_on_socket)
    _after(ssl.SSLContext, "wrap_bio", wrapped)
    _after(ssl.SSLObject, "write", sent_on_buffer)
    shake_socket, shake_buffer = ssl.SSLSocket.do_handshake, ssl.SSLObject.do_handshake

    def socket_handshake(self: ssl.SSLSocket, block: bool = False) -> None:
        journal.record(Event("plain", stream=_link_of(self)))
        shake_socket(self, block)

    def buffer_handshake(self: ssl.SSLObject) -> None:
        try:
            shake_buffer(self)
        finally:
            find_hello(self)

    ssl.SSLSocket.do_handshake = socket_handshake  # type: ignore[method-assign]
    ssl.SSLObject.do_handshake = buffer_handshake  # type: ignore[method-assign]


def _link_of(tls: ssl.SSLSocket) -> str:
    return f"socket:[{os.fstat(tls.fileno()).st_ino}]"


def _after(owner: Any, name: str, report: Callable[..., None]) -> None:
    """Have each call that succeeds reported, with its result before its arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def reporting(*arguments: Any, **keywords: Any) -> Any:
        report(result := original(*arguments, **keywords), *arguments, **keywords)
        return result

    setattr(owner, name, reporting)
