"""Keeping frameworks from talking to anyone whom the user did not name."""

import _socket
import re
import socket
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

# Frameworks read these when they are imported.
NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "ANONYMIZED_TELEMETRY": "False",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "GRAPHITI_TELEMETRY_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "MEM0_TELEMETRY": "False",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "TELEMETRY_DISABLED": "1",  # cognee's
}
# These would override the URL that a bundled adapter is given, or add a destination.
_REDIRECTING = re.compile(
    r"(OPENAI|OPENROUTER|LANGCHAIN|LANGSMITH|CHROMA|OTEL|MEM0)_.*|.*_PROXY", re.IGNORECASE
)


def environment(inherited: Mapping[str, str], *, bundled: bool) -> dict[str, str]:
    """A user's own adapter keeps its settings, since it may need them to reach its back end."""
    kept = {k: v for k, v in inherited.items() if not (bundled and _REDIRECTING.fullmatch(k))}
    exempt = kept.get("no_proxy") or kept.get("NO_PROXY")
    if exempt != "*":
        exempt = ",".join(filter(None, [exempt, "127.0.0.1", "localhost"]))
    return kept | NO_TELEMETRY | {"no_proxy": exempt, "NO_PROXY": exempt}


def confine(url: str, hosts: Collection[str] = ()) -> None:
    """From now on, let this process's Python code connect to this URL's port and these hosts alone.

    With spaCy or fastembed installed, mem0 would fetch models unasked.
    """
    allowed, named = urlsplit(url), set(hosts)
    for each in hosts:
        with suppress(OSError, UnicodeError):  # The framework will say so, if it uses that host.
            named |= {str(found[4][0]) for found in socket.getaddrinfo(each, None)}

    def check(host: str | bytes | None, port: object) -> None:
        host = host.decode() if isinstance(host, bytes) else host
        if host not in named and (host, str(port)) != (allowed.hostname, str(allowed.port)):
            raise PermissionError(f"A bundled adapter may not contact {host}:{port}.")

    def checked(connect: Callable[[socket.socket, Any], object]) -> Any:
        def connect_if_allowed(own: socket.socket, address: Any) -> object:
            if own.family != socket.AF_UNIX:
                check(*address[:2])
            return connect(own, address)

        return connect_if_allowed

    def resolve_if_allowed(host: str | bytes | None, port: Any, *more: Any) -> Any:
        check(host, port)
        return resolve(host, port, *more)

    # An audit hook would be called for every `id()` too, which halves the speed of some work.
    resolve, _socket.getaddrinfo = _socket.getaddrinfo, resolve_if_allowed  # type: ignore[assignment]
    for name in ("connect", "connect_ex"):
        setattr(socket.socket, name, checked(getattr(socket.socket, name)))
