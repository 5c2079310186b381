"""Import an adapter's class, and check its shape."""

import inspect
import sys
import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from adb import plugins
from adb.adapters.process.protocol import OPTIONAL, REQUIRED, WRITE_KEYWORDS, Launch, encodable
from adb.plugins import WrongShape, check_signature, import_location

_OURS = (str(Path(__file__).parent), plugins.__file__)
# A wrong signature is an error in these. A class may have had a helper such as `chat(text)` before
# the protocol had the other names, so with other arguments those are taken to be its own.
_FIRST_METHODS = ("consolidate", "inspect", "purge", "close")
_LONGEST_TRACEBACK = 8000


def load(source: Launch) -> type:
    try:
        module = _import(source.location)
    except ModuleNotFoundError as error:
        if source.bundled:
            raise WrongShape(f"It needs {error.name}, which {sys.executable} lacks.") from None
        if error.name and f"{source.location}.".startswith(f"{error.name}."):
            raise WrongShape(
                f"There is no module {error.name}, in this folder or installed. "
                "For a file, give its path: FILE.py:Class."
            ) from None
        raise
    adapter = getattr(module, source.adapter, None)
    if not isinstance(adapter, type):
        classes = inspect.getmembers(module, inspect.isclass)
        own = [name for name, each in classes if each.__module__ == module.__name__]
        raise WrongShape(f"It has no class {source.adapter}. It has: {', '.join(own) or 'none'}.")
    if not source.url:
        check_signature(adapter, ["context"], source.adapter)
    chat_only = callable(getattr(adapter, "chat", None)) and not _has(adapter, "write")
    for name, arguments in (REQUIRED | OPTIONAL).items():
        shown = f"{source.adapter}.{name}"
        if inspect.isfunction(inspect.getattr_static(adapter, name, None)):
            keywords = _keywords_of(adapter) if name == "write" else []
            method = partial(getattr(adapter, name), **dict.fromkeys(keywords))
            if name in (*REQUIRED, *_FIRST_METHODS) or (chat_only and name == "chat"):
                check_signature(method, ["self", *arguments], shown)
        elif name in REQUIRED and not chat_only and not callable(getattr(adapter, name, None)):
            raise WrongShape(f"{shown}({', '.join(['self', *arguments])}) is missing.")
    _check_config(adapter, source)
    return adapter


def _check_config(adapter: type, source: Launch) -> None:
    """A user's class that doesn't list its keys takes any."""
    known = getattr(adapter, "config_keys", () if source.bundled else source.config)
    for key in (each for each in source.config if each not in known):
        takes = ", ".join(known) or "none"
        raise WrongShape(f"--config has the unknown key {key!r}. This adapter takes: {takes}.")
    if hasattr(adapter, "check_config") and (source.bundled or hasattr(adapter, "config_keys")):
        try:
            adapter.check_config(source.config)
        except ValueError as error:
            raise WrongShape(str(error)) from None


def methods_of(adapter: object) -> list[str]:
    """The methods of the protocol that it has, and the keywords that `write` takes."""
    found = [name for name in REQUIRED if _has(adapter, name)]
    for name, arguments in OPTIONAL.items():
        if _has(adapter, name) and (name in _FIRST_METHODS or _takes(adapter, name, arguments)):
            found.append(name)
    return found + _keywords_of(adapter)


def _takes(adapter: object, name: str, arguments: Sequence[str]) -> bool:
    defined = inspect.getattr_static(adapter, name, None)
    unbound = isinstance(adapter, type) and inspect.isfunction(defined)
    try:
        check_signature(getattr(adapter, name), [*["self"] * unbound, *arguments])
    except WrongShape:
        return False
    return True


def _has(adapter: object, name: str) -> bool:
    return callable(getattr(adapter, name, None))


def _keywords_of(adapter: Any) -> list[str]:
    if not _has(adapter, "write"):
        return []
    parameters = inspect.signature(adapter.write).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return [name for name in WRITE_KEYWORDS if takes_any or name in parameters]


def explain(doing: str, error: BaseException) -> str:
    """One line on what went wrong, and then the adapter's own part of the traceback."""
    if isinstance(error, WrongShape):
        return encodable(str(error))
    summary = traceback.TracebackException.from_exception(error)
    theirs = (f for f in summary.stack if not f.filename.startswith((*_OURS, "<frozen")))
    summary.stack = traceback.StackSummary.from_list(list(theirs))
    said = " ".join(str(error).split())[:300]
    detail = "".join(summary.format()).rstrip()[-_LONGEST_TRACEBACK:]
    return encodable(f"{doing} raised {type(error).__name__}: {said}\n{detail}")


def _import(location: str) -> ModuleType:
    stem = Path(location).stem
    return import_location(location, f"adapter_{stem}" if stem in sys.modules else stem)
