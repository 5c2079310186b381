"""The major versions on which the purges and the bundled adapters are tested."""

from importlib.metadata import PackageNotFoundError, version

from adb.errors import InputError

TESTED = {
    "agno": 3,
    "chromadb": 1,
    "cognee": 1,
    "crewai": 1,
    "google-adk": 2,
    "graphiti-core": 0,
    "langchain": 1,
    "langgraph": 1,
    "langgraph-checkpoint": 4,
    "langgraph-checkpoint-postgres": 3,
    "langgraph-checkpoint-sqlite": 3,
    "lightrag-hku": 1,
    "llama-index-core": 0,
    "mcp": 2,
    "mem0ai": 2,
    "openai-agents": 0,
}


def untested(package: str, found: str) -> str | None:
    """A sentence, if this version of it is one that may keep its data in another way."""
    if package not in TESTED or found.partition(".")[0] == str(TESTED[package]):
        return None
    return f"{package} is {found}, and only {TESTED[package]}.x has been tested."


def require_tested(*packages: str) -> None:
    for package in packages:
        try:
            why = untested(package, version(package))
        except PackageNotFoundError:
            why = f"{package} is not installed."
        if why:
            raise InputError(f"{why} Nothing was purged.")
