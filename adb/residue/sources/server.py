"""What the stores that are named by a server's URL share."""

import os
import shlex
import socket
from collections.abc import Collection
from urllib.parse import parse_qsl, quote, unquote

from adb.errors import InputError
from adb.residue.decoders import Unread
from adb.residue.sources.base import Source, SourceContext, passwords_of, split_url


class Server(Source):
    """`SCHEME://USER:PASSWORD@HOST:PORT/SCOPE`. With no scope, all of the server is searched."""

    default_port: int
    # The environment variables that may hold the password.
    password_variables: Collection[str] = ()
    # What may follow a `?`. None leaves that, and the hosts, to the client.
    known_options: Collection[str] | None = ()

    def __init__(self, address: str, context: SourceContext) -> None:
        super().__init__(address, context)
        self.url = url = split_url(address)
        self.scheme = address.partition("://")[0].lower()
        self.server = url.netloc.rpartition("@")[2]
        path = unquote(url.path.strip("/"))
        self.scope = "" if path == "*" else path
        self.name = f"{self.scheme}://{self.server}/{self.scope}".removesuffix("/")
        self.options = dict(parse_qsl(url.query))
        self.user = unquote(url.username or "")
        given = [unquote(url.password or ""), *map(os.environ.get, self.password_variables)]
        self.password = next(filter(None, given), "")
        self.passwords = [*passwords_of(url), *filter(None, [self.password])]
        if self.known_options is None:
            return
        form = f"Give --search as {self.scheme}://USER:PASSWORD@HOST:PORT."
        try:
            self.host, self.port = url.hostname or "", url.port or self.default_port
        except ValueError:
            raise InputError(form) from None
        if not self.host:
            raise InputError(form)
        if self.options.keys() - self.known_options:
            known = ", ".join(self.known_options) or "nothing"
            raise InputError(f"After a ?, a {url.scheme}:// address takes {known}.")

    def covers(self, name: str) -> bool:
        """Return whether the address names this database, index or collection."""
        return self.scope in ("", name)

    def is_left_to_another(self, name: str) -> bool:
        return any(
            isinstance(each, Server)
            and type(each) is type(self)
            and (each.server == self.server or each.addresses == self.addresses)
            and each.covers(name)
            for each in self.others
        )

    def left_out(self, place: str) -> Unread:
        """Return the gap of a place on this server that the address leaves out."""
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        whole = shlex.quote(f"{self.scheme}://{user}{self.server}")
        return Unread(place, f"--search {whole} in place of this store", code="needs-search")

    def http_url(self) -> str:
        """For a server that speaks HTTP. A mistyped `+https` must not send a password in clear."""
        _, _, protocol = self.scheme.partition("+")
        if protocol not in ("", "http", "https"):
            make = self.url.scheme
            raise InputError(f"Give --search as {make}:// or {make}+https://.")
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{protocol or 'http'}://{host}:{self.port}"


def addresses_of(host: str, port: int) -> list[str]:
    """Return each HOST:PORT of a server. Behind a proxy, only its name is known."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError:
        found = []
    return list(dict.fromkeys([f"{host}:{port}", *(f"{each[4][0]}:{port}" for each in found)]))


def own_files(why: str) -> Unread:
    return Unread("the server's files", why, code="server-internals")
