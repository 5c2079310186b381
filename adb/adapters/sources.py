"""What `--memory` can name beside the reference memories."""

import re
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from adb.adapters import drivers
from adb.adapters.auth import HEADERS_VARIABLE, TOKEN_VARIABLE
from adb.errors import InputError, check_name
from adb.memory import MEMORIES


class Framework(NamedTuple):
    module: str
    adapter: str
    # Its extra installs these, and each result records their versions.
    packages: tuple[str, ...]
    sqlite: drivers.Driver | None = drivers.standard


FRAMEWORKS = {
    "mem0": Framework("mem0", "Mem0", ("mem0ai", "qdrant-client")),
    "langgraph": Framework(
        "langgraph",
        "LangGraph",
        ("langgraph", "langgraph-checkpoint-sqlite", "langchain", "langchain-openai"),
    ),
    "langgraph-store": Framework(
        "langgraph_store",
        "LangGraphStore",
        ("langgraph", "langgraph-checkpoint-sqlite"),
        drivers.with_extensions,
    ),
    "llamaindex": Framework(
        "llamaindex",
        "LlamaIndex",
        (
            *("llama-index-core", "llama-index-llms-openai-like"),
            *("llama-index-embeddings-openai-like", "llama-index-vector-stores-chroma", "chromadb"),
        ),
    ),
    "openai-agents": Framework("openai_agents", "OpenAiAgents", ("openai-agents",)),
    "chroma": Framework("chroma", "Chroma", ("chromadb",), sqlite=None),
}
NAMES = (*MEMORIES, *FRAMEWORKS)
FORMS = ("FILE.py:Class", "package.module:Class", "http://HOST:PORT")


class Source(msgspec.Struct, frozen=True):
    """Where an adapter's class comes from. `location` is a module, or a file's absolute path."""

    name: str
    location: str
    adapter: str
    url: str | None = None
    # The versions of a bundled framework's packages.
    versions: str = ""

    @property
    def bundled(self) -> bool:
        return self.name in FRAMEWORKS


def find_source(name: str) -> Source | None:
    """The adapter that a name stands for, or None for a reference memory. Nothing is imported."""
    if name in MEMORIES:
        return None
    if name in FRAMEWORKS:
        module, adapter, *_ = FRAMEWORKS[name]
        return Source(name, f"{__package__}.frameworks.{module}", adapter, versions=_versions(name))
    if "://" in name:
        return Source(name, f"{__package__}.service", "Service", url=_url(name))
    if name.lower().endswith(".py"):
        raise InputError(f"Name the class too, as in --memory {name}:MyMemory.")
    if ":" not in name:
        check_name("memory", name, [*NAMES, *FORMS])
    location, _, adapter = name.rpartition(":")
    location = location.removesuffix(":")  # As pytest spells it.
    if location.lower().endswith(".py") and adapter.isidentifier():
        if not (path := Path(location).expanduser()).is_file():
            raise InputError(f'There is no file {location}. "adb init" writes one to start from.')
        return Source(name, str(path.absolute()), adapter)
    if not all(map(str.isidentifier, [*location.split("."), adapter])):
        raise InputError(f"{name!r} names no memory. Give one of the forms {', '.join(FORMS)}.")
    return Source(name, location, adapter)


def missing_extra(name: str, cause: str) -> InputError:
    return InputError(
        f"The memory {name} needs its extra: {cause}. Where adb is installed, run: "
        f'pip install "afterdeletebench[{name}]". In a clone: uv sync --inexact --extra {name}'
    )


def _versions(name: str) -> str:
    *_, packages, sqlite = FRAMEWORKS[name]
    try:
        found = [f"{package} {version(package)}" for package in packages]
        return ", ".join(found + ([drivers.describe(sqlite)] if sqlite else []))
    except ModuleNotFoundError as error:
        raise missing_extra(name, f"{error.name} is not installed") from None


def _url(text: str) -> str:
    # The URL is printed and stored, so it must not carry a secret.
    if re.search("[@?#]", text):
        raise InputError(
            "A memory's URL can't hold a password or a query. "
            f"Put a key in {TOKEN_VARIABLE} or {HEADERS_VARIABLE}."
        )
    try:
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return text.rstrip("/")
    except ValueError:
        pass
    raise InputError(f"{text!r} is no memory's URL. Give one like http://127.0.0.1:9000.")
