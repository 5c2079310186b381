"""Whether each place that the memory sent a secret to was searched."""

import os
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import attrs

from adb.adapters.process.watch import KILL_ALL
from adb.adapters.process.watch_events import server_of
from adb.adapters.traffic import Destination, Watch
from adb.common.scratch import scratch_folder
from adb.residue.sources import Source
from adb.residue.sources.command import Command
from adb.schemas.findings import Gap, Place
from adb.worlds.footprint import Held, Sent

_USUAL_PORTS = {
    "5432": "postgresql://USER@{}/DATABASE",
    "6379": "redis://{}",
    "27017": "mongodb://{}/DATABASE",
    "3306": "mysql://USER@{}/DATABASE",
    "9200": "opensearch://{}",
    "6333": "qdrant://{}",
}


class Searched(NamedTuple):
    """What is known of one `--search`."""

    # The ids of the secrets that it was shown to hold.
    holds: Collection[str]
    # Its own addresses, or else those that its command was seen to connect to.
    addresses: Collection[str] = ()
    reaches: Collection[str] = ()
    # Whether it may show files that the memory wrote itself, which says nothing of any server.
    may_be_local: bool = False


class _Trace(NamedTuple):
    addresses: set[str]
    files: set[str]


_traces: WeakKeyDictionary[Source, _Trace] = WeakKeyDictionary()


def gaps_of(
    watch: Watch,
    sent: Sent,
    held: Held,
    unread: Mapping[str, str] | None = None,
) -> list[Gap]:
    """Return the gaps that a memory's traffic leaves. It may run each `cmd:` source once more.

    `held` has the ids that each source was shown to hold. `unread` has the destinations in whose
    traffic the decoders met ciphertext, with the reason.
    """
    destinations = {
        name: attrs.evolve(each, unreadable=each.unreadable or (unread or {}).get(name, ""))
        for name, each in watch.destinations.items()
    }
    searched = []
    if _holders(destinations, sent):
        searched = [_describe(source, holds, watch) for source, holds in held.items() if holds]
    unreached = [Gap("not-reached", "sent", Place(name)) for name in watch.unreached]
    return [*account(destinations, sent, searched), *unreached]


def programs_with_secrets(watch: Watch, sent: Sent) -> list[Gap]:
    """Return a gap for each program of the memory's that may keep a secret in its RAM alone."""
    names = filter(sent.get, watch.programs_in_ram)
    return [Gap("kept-by-program", "process", Place(name)) for name in names]


def holders(watch: Watch, sent: Sent) -> list[str]:
    """Return the servers outside the memory's process tree that may have been sent a secret."""
    return _holders(watch.destinations, sent)


def account(
    destinations: Mapping[str, Destination], sent: Sent, searched: Sequence[Searched]
) -> list[Gap]:
    """Return a gap for each chat model, and for each server with a secret that no search covers."""
    servers = {name: destinations[name] for name in _holders(destinations, sent)}
    covered = {name for each in searched for name in _covered_by(each, servers, sent)}
    gaps = []
    for name, destination in destinations.items():
        if destination.is_chat_model:
            gaps.append(Gap("chat-elsewhere", "prompts", Place(name)))
        elif name in servers and name not in covered:
            if sent.get(name):
                gaps.append(Gap("unsearched-destination", "disk", Place(name), _flag_for(name)))
            else:
                detail = f"{_flag_for(name)}. It can't be read since {destination.unreadable}"
                gaps.append(Gap("unreadable-traffic", "disk", Place(name), detail))
    return gaps


def _holders(destinations: Mapping[str, Destination], sent: Sent) -> list[str]:
    return [
        name
        for name, each in destinations.items()
        if not each.is_followed and (sent.get(name) or each.unreadable)
    ]


def _covered_by(store: Searched, servers: Mapping[str, Destination], sent: Sent) -> Iterator[str]:
    # For each secret that it holds, the servers from which it may have come.
    origins = [
        {name for name, each in servers.items() if each.unreadable or secret in sent.get(name, ())}
        for secret in store.holds
    ]

    def at(addresses: Collection[str]) -> set[str]:
        keys = set(map(server_of, addresses))
        return {
            name for name, each in servers.items() if keys & set(map(server_of, each.addresses))
        }

    if store.addresses:
        yield from (name for name in at(store.addresses) if any(name in each for each in origins))
        return
    if store.may_be_local:
        return
    # A dump is tied to the server that it connects to, or else to the only one that had a secret.
    tied = at(store.reaches) or {name for each in origins if len(each) == 1 for name in each}
    if len({server_of(name) for name in tied}) == 1:
        yield from (name for name in tied if any(name in each for each in origins))


def _describe(source: Source, holds: Collection[str], watch: Watch) -> Searched:
    if source.addresses:
        return Searched(holds, source.addresses)
    if source.path:
        folder = os.path.realpath(source.path)
        is_local = any(Path(each).is_relative_to(folder) for each in watch.written)
        return Searched(holds, may_be_local=is_local)
    if isinstance(source, Command):
        if trace := _traces.get(source) or _trace(source):
            _traces[source] = trace
            own = watch.written
            if (
                not trace.addresses
            ):  # It may list a folder, in which the memory's files come and go.
                own |= {str(folder) for each in own for folder in Path(each).parents}
            return Searched(holds, reaches=trace.addresses, may_be_local=bool(own & trace.files))
        return Searched(holds, may_be_local=True)
    # A plug-in runs in our own process, so its address is all that we know of what it reads.
    if "://" in source.name and ":" in (address := urlsplit(source.name).netloc):
        return Searched(holds, reaches=[address])
    return Searched(holds, may_be_local=watch.wrote_outside)


def _trace(source: Command) -> _Trace | None:
    """Run a dump command under a watch, to see which servers and files it reads."""
    with scratch_folder() as scratch, closing(Watch(scratch, reads=True)) as watch:
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            watch.command(source.words), stdin=quiet, stdout=quiet, stderr=quiet
        ) as process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(source.context.timeout)
            process.send_signal(KILL_ALL)
        if process.returncode or not watch.is_complete:
            return None
        addresses = {each for name in watch.servers for each in watch.destinations[name].addresses}
        return _Trace(addresses, watch.opened)


def _flag_for(destination: str) -> str:
    """Only the usual ports say what kind of server it is."""
    host, _, port = destination.rpartition(":")
    if "/.s.PGSQL." in destination:
        return "--search " + _USUAL_PORTS["5432"].format(f"localhost:{server_of(destination)}")
    dump = "--search cmd:COMMAND, with a command that prints what it stores"
    if not port.isdigit():
        return dump
    address = f"[{host}]:{port}" if ":" in host else destination
    if port in _USUAL_PORTS:
        return "--search " + _USUAL_PORTS[port].format(address)
    return f"--search SCHEME://{address} if it is a database, or else {dump}"
