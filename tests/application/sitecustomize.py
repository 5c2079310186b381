"""Run at the start of each Python process: note each address, and refuse all but loopback."""

import os
import socket
import sys

NOTES = os.open(os.environ["REACHED"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def watch(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host, port = (*arguments, None)[:2]
    elif event in ("socket.connect", "socket.sendto") and arguments[0].family != socket.AF_UNIX:
        host, port = arguments[1][:2]
    else:
        return
    host = os.fsdecode(host or "localhost")
    os.write(NOTES, f"{host}:{port}\n".encode())
    if host not in ("127.0.0.1", "::1", "localhost"):
        raise PermissionError(f"{host} is not loopback.")


sys.addaudithook(watch)
# Its connections are made in C, where the hook would not see them.
sys.modules["uvloop"] = None
