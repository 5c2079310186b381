"""What `--memory` can name beside the reference memories: frameworks, classes and services."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from adb.adapters.config_file import Configuration, read_configuration
from adb.adapters.interpreters import cached_interpreter, find_interpreter, versions_in
from adb.adapters.offline import NO_TELEMETRY
from adb.config import File
from adb.errors import InputError, LoadError
from adb.memory import MEMORIES
from adb.memory.base import Memory
from adb.memory.frameworks import FRAMEWORKS
from adb.plugins import Reference, digest_of, imports_of, load
from adb.remedies.versions import untested

TOKEN_VARIABLE = "ADB_MEMORY_TOKEN"
HEADERS_VARIABLE = "ADB_MEMORY_HEADERS"
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+) *: *([ -~]+)", re.ASCII)
FORMS = ("FILE.py:Class", "package.module:Class", "http://HOST:PORT")


class AdapterSource(msgspec.Struct, frozen=True):
    """Where an adapter's class comes from. `location` is a module, or a file's absolute path."""

    name: str
    location: str
    adapter: str
    url: str | None = None
    # The versions of a bundled framework's packages.
    versions: str = ""
    # If it is not this one.
    python: str | None = None
    config: Configuration = Configuration()

    @property
    def may_share(self) -> bool:
        """Whether its worlds may be on one back end, and not each in its own folder."""
        return not self.bundled or bool(self.config.digest)

    @property
    def bundled(self) -> bool:
        return self.name in FRAMEWORKS

    def digest(self) -> str:
        """Of its file, and those beside it that it imports. A service's code can't be seen."""
        if self.bundled:
            module = Path(__file__).parent / "frameworks" / f"{FRAMEWORKS[self.name].module}.py"
            return digest_of({module: module.read_bytes()})
        return "" if self.url else digest_of(Reference(self.location, self.adapter).sources())


def find_source(
    name: str, python: File | None = None, file: File | None = None
) -> AdapterSource | None:
    """The adapter that a name stands for, or None for a reference memory."""
    if name in MEMORIES:
        return None
    interpreter = None if python is None else find_interpreter(str(python))
    config = Configuration() if file is None else read_configuration(Path(file))
    if name in FRAMEWORKS:
        return _bundled(name, interpreter, config)
    if "://" in name:
        adapter = "ChatUrl" if (url := _url(name)).endswith("/chat/completions") else "Service"
        return AdapterSource(name, f"{__package__}.service", adapter, url=url)
    reference = MEMORIES.reference(name, [*FRAMEWORKS, *FORMS])
    if _is_reference_memory(reference):
        return None
    versions_in(interpreter, "", ())
    return AdapterSource(name, *reference, python=interpreter, config=config)


def _is_reference_memory(reference: Reference) -> bool:
    """An adapter must be imported only by its fork server, so we first look at what it imports."""
    imported = (name for source in reference.sources().values() for name in imports_of(source))
    if not any(f"{name}.".startswith("adb.memory.") for name in imported):
        return False
    os.environ.update(NO_TELEMETRY)
    found = load("memory", reference).part
    return isinstance(found, type) and issubclass(found, Memory)


def _bundled(name: str, python: str | None, config: Configuration) -> AdapterSource:
    module, adapter, packages, sqlite, requirements = FRAMEWORKS[name]
    found = versions_in(python, sqlite, packages)
    if requirements and not (python or all(found.values())):
        found = versions_in(python := cached_interpreter(name, requirements), sqlite, packages)
    location = f"{__package__}.frameworks.{module}"
    for package, version in found.items():
        if python and not version:
            raise LoadError(f"The memory {name} needs {package}, which {python} lacks.")
        if not version:
            raise LoadError(
                f"The memory {name} needs its extra: {package} is not installed. Where adb is "
                f'installed, run: pip install "afterdeletebench[{name}]". In a clone: uv sync '
                f"--inexact --extra {name}"
            )
        if why := untested(package, version):
            raise LoadError(f"{why} To try it anyway, give --memory {location}:{adapter}.")
    versions = ", ".join(f"{package} {version}" for package, version in found.items())
    return AdapterSource(name, location, adapter, None, versions, python, config)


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
