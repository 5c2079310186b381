"""The kinds of store that `--search` can name, each by the scheme of its address."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from adb.errors import InputError
from adb.plugins import FORM, Reference, Registry, check_signature, describe
from adb.residue.decoders import Blob, Unread
from adb.residue.sources import command
from adb.residue.sources.base import Source, SourceContext, SourceError, passwords_of, split_url
from adb.residue.sources.census import Holding, Loss
from adb.residue.sources.folder import Folder
from adb.residue.sources.mongodb import MongoDB
from adb.residue.sources.mysql import MySQL
from adb.residue.sources.opensearch import OpenSearch
from adb.residue.sources.postgres import Postgres
from adb.residue.sources.qdrant import Qdrant
from adb.residue.sources.redis import Redis
from adb.residue.sources.s3 import S3

__all__ = ["SOURCES", "Holding", "Loss", "Source", "SourceContext", "SourceError", "find_sources"]

Dump = Callable[[str], Iterable[tuple[str, str | bytes]]]
MAX_SOURCES = 50


class _Function(Source):
    """A plug-in: a function of the address, which gives each place and what it holds."""

    def __init__(self, dump: Dump, address: str, context: SourceContext) -> None:
        super().__init__(address, context)
        self._dump, self._address = dump, address
        self.name, self.searched = address, ["all that it gives"]
        if "://" in address:
            url = split_url(address)
            self.name = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
            self.passwords = passwords_of(url)

    def read(self, everything: bool) -> Iterator[Blob | Unread]:
        try:
            for place, data in self._dump(self._address):
                if not isinstance(data, str | bytes):
                    raise TypeError(f"it must give str or bytes, not {type(data).__name__}")
                raw = data if isinstance(data, bytes) else data.encode(errors="replace")
                self.amount["objects"] += 1
                yield Blob("object", str(place).encode(errors="replace").decode(), raw)
        except (Exception, SystemExit) as error:
            raise SourceError(describe("It", error)) from None


def _adapt(part: Any) -> Callable[[str, SourceContext], Source]:
    if isinstance(part, type) and issubclass(part, Source):
        return part
    check_signature(part, ["address"])
    return partial(_Function, part)


SOURCES = Registry(
    "source",
    "adb.sources",
    _adapt,
    dict.fromkeys(["postgresql", "postgres"], Postgres)
    | dict.fromkeys(["redis", "rediss", "valkey", "valkeys"], Redis)
    | dict.fromkeys(["mysql", "mariadb"], MySQL)
    | dict.fromkeys(["opensearch", "elasticsearch"], OpenSearch)
    | {"mongodb": MongoDB, "qdrant": Qdrant, "s3": S3},
)


def find_sources(
    addresses: Sequence[str], context: SourceContext
) -> tuple[list[Source], list[str]]:
    """Build the sources without touching them. Also return the digests of any plug-ins."""
    if len(addresses) > MAX_SOURCES:
        raise InputError(f"--search takes at most {MAX_SOURCES} stores.")
    sources: list[Source] = []
    digests, names = [], Counter[str]()
    for address in map(str.strip, addresses):
        scheme, is_url, _ = address.partition("://")
        if address.lower().startswith(command.PREFIX):
            source: Source = command.Command(address, context)
        elif is_url or (".py:" in address.lower() and Reference.parse(address)):
            if is_url and not scheme.replace("+", "").replace("-", "").isalnum():
                raise InputError("To search a command's output, start --search with cmd:.")
            name = scheme.lower().partition("+")[0] if is_url else address
            build, digest = SOURCES.load(name, ["cmd:COMMAND", FORM])
            source = build(address, context)
            if digest:
                digests.append(digest)
        else:
            source = Folder(address, context)
        names[source.name] += 1
        if names[source.name] > 1:
            source.name += f" ({names[source.name]})"
        sources.append(source)
    for source in sources:
        source.others = [each for each in sources if each is not source]
    if context.checkpoint and not any(isinstance(each, Postgres) for each in sources):
        raise InputError("--checkpoint is for --search postgresql://.")
    return sources, digests
