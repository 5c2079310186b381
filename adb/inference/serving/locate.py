"""Which server an audit talks to. No port is ever probed on a guess."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from adb.errors import ServerError
from adb.inference.address import Address
from adb.inference.embedded.process import running
from adb.inference.embedded.weights import DEFAULT_MODEL, find_weights, names_embedded
from adb.inference.serving.record import read_record

log = logging.getLogger(__name__)


class Target(NamedTuple):
    """One server or several, and the model that they must turn out to have, if one was named."""

    addresses: Sequence[Address]
    model: str | None


def server_urls(servers: Sequence[str]) -> Sequence[str]:
    return servers or os.environ.get("ADB_SERVER", "").split()


@contextmanager
def locate(servers: Sequence[str], model: str | None) -> Iterator[Target]:
    """`servers`, else ADB_SERVER, else what `adb serve` started, else an engine of our own."""
    if urls := server_urls(servers):
        yield Target(list(dict.fromkeys(map(Address.parse, urls))), model)
    elif not (model and names_embedded(model)) and (recorded := _recorded(model)):
        yield recorded
    else:
        weights = find_weights(model)
        log.info("Starting the embedded engine, on the CPU.")
        with running(weights) as url:
            yield Target([Address.parse(url)], weights.model)


def _recorded(model: str | None) -> Target | None:
    record = read_record()
    if record is None:
        return None
    if record.is_ready():
        return Target([Address.parse(record.url)], model or record.model)
    if (model or record.model) == DEFAULT_MODEL:  # Starting it ourselves swaps nothing.
        return None
    raise ServerError(
        f'"adb serve" started {record.model} at {record.url}, but it is not answering. Wait if it '
        'is loading, serve it again, or run "adb serve --stop" to use the embedded model.'
    )
