"""Joining a Ray cluster that is already running."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from adb.errors import InputError, ServerError


@contextmanager
def attached(address: str) -> Iterator[ModuleType]:
    """A program that has already called `ray.init` keeps its connection."""
    if address != "auto":
        _require_listener(address)
    # Both are read on import. Under `uv run`, Ray would upload this folder, database and all.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    try:
        import ray
    except ModuleNotFoundError:
        raise InputError(
            '--ray needs its extra. Where adb is installed, run: pip install "afterdeletebench[ray]'
            '". In a clone: uv sync --inexact --extra ray'
        ) from None
    if ray.is_initialized():
        yield ray
        return
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise ServerError(f"Can't join the Ray cluster at {address}: {error}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _require_listener(address: str) -> None:
    """Ray would try for many minutes, and takes some other words as an order to start a cluster."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536) or "/" in host:
        raise InputError(f"--ray is a head node's HOST:PORT, or auto, not {address!r}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, UnicodeError) as error:
        raise ServerError(
            f'Nothing answers at {address} ({error}). Start a cluster with "ray start --head".'
        ) from None
