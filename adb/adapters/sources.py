"""What `--memory` can name beside the reference memories: frameworks, classes and services."""

import os
import re
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from adb.adapters import drivers
from adb.adapters.offline import NO_TELEMETRY
from adb.errors import InputError, LoadError
from adb.memory import MEMORIES
from adb.memory.base import Memory
from adb.plugins import Reference, digest_of, imports_of, load

TOKEN_VARIABLE = "ADB_MEMORY_TOKEN"
HEADERS_VARIABLE = "ADB_MEMORY_HEADERS"
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+) *: *([ -~]+)", re.ASCII)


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
    "agno": Framework("agno", "Agno", ("agno",)),
    "lightrag": Framework("lightrag", "LightRag", ("lightrag-hku",), sqlite=None),
    "adk": Framework("adk", "Adk", ("google-adk",)),
    "graphiti": Framework("graphiti", "Graphiti", ("graphiti-core", "kuzu"), sqlite=None),
    "crewai": Framework("crewai", "CrewAi", ("crewai", "lancedb"), sqlite=None),
    "cognee": Framework("cognee", "Cognee", ("cognee", "lancedb")),
    "mcp": Framework("mcp", "Mcp", ("mcp",), sqlite=None),
}
FORMS = ("FILE.py:Class", "package.module:Class", "http://HOST:PORT")


class AdapterSource(msgspec.Struct, frozen=True):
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

    def digest(self) -> str:
        """Of its file, and those beside it that it imports. A service's code can't be seen."""
        if self.bundled:
            module = Path(__file__).parent / "frameworks" / f"{FRAMEWORKS[self.name].module}.py"
            return digest_of({module: module.read_bytes()})
        return "" if self.url else digest_of(Reference(self.location, self.adapter).sources())


def find_source(name: str) -> AdapterSource | None:
    """The adapter that a name stands for, or None for a reference memory."""
    if name in MEMORIES:
        return None
    if name in FRAMEWORKS:
        module, adapter, *_ = FRAMEWORKS[name]
        return AdapterSource(
            name, f"{__package__}.frameworks.{module}", adapter, versions=_versions(name)
        )
    if "://" in name:
        adapter = "ChatUrl" if (url := _url(name)).endswith("/chat/completions") else "Service"
        return AdapterSource(name, f"{__package__}.service", adapter, url=url)
    reference = MEMORIES.reference(name, [*FRAMEWORKS, *FORMS])
    return None if _is_reference_memory(reference) else AdapterSource(name, *reference)


def _is_reference_memory(reference: Reference) -> bool:
    """An adapter must be imported only by its fork server, so we first look at what it imports."""
    imported = (name for source in reference.sources().values() for name in imports_of(source))
    if not any(f"{name}.".startswith("adb.memory.") for name in imported):
        return False
    os.environ.update(NO_TELEMETRY)
    found = load("memory", reference).part
    return isinstance(found, type) and issubclass(found, Memory)


def missing_extra(name: str, cause: str) -> LoadError:
    return LoadError(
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


def auth_headers() -> dict[str, str]:
    lines = os.environ.get(HEADERS_VARIABLE, "").splitlines()
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        lines.append(f"Authorization: Bearer {token}")
    matches = [_HEADER.fullmatch(line.strip()) for line in lines if line.strip()]
    if not all(matches):
        raise InputError(
            f'{HEADERS_VARIABLE} must have one "Name: value" on each line, and both it and '
            f"{TOKEN_VARIABLE} must be plain ASCII."
        )
    return {match[1]: match[2] for match in matches if match}
