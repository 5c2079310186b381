"""Import an adapter's class, and check its shape."""

import inspect
import json
import sys
import sysconfig
import traceback
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from adb import plugins
from adb.adapters.process.protocol import (
    HISTORY_METHODS,
    OPTIONAL,
    REQUIRED,
    WRITE_KEYWORDS,
    Launch,
    Shape,
    encodable,
)
from adb.plugins import WrongShape, check_signature, import_location

_OURS = (str(Path(__file__).parent), plugins.__file__)
# A wrong signature is an error in these. A class may have had a helper such as `chat(text)` before
# the protocol had the other names, so with other arguments those are taken to be its own.
_FIRST_METHODS = ("consolidate", "inspect", "purge", "close")
_LONGEST_TRACEBACK = 8000
_STANDARD = REQUIRED | OPTIONAL | HISTORY_METHODS
_STANDARD_KEYWORDS = {"write": WRITE_KEYWORDS, "upload": ("conversation_id",)}
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen")
# Where the adapter's own code lies, which matters if it is installed among the libraries.
_homes: set[str] = set()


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
    package = sys.modules[module.__name__.partition(".")[0]]
    _homes.update(
        [f"{each}/" for each in vars(package).get("__path__", ())] or [module.__file__ or "?"]
    )
    is_library.cache_clear()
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
            keywords = _write_keywords(adapter) if name == "write" else []
            method = partial(getattr(adapter, name), **dict.fromkeys(keywords))
            if name in (*REQUIRED, *_FIRST_METHODS) or (chat_only and name == "chat"):
                check_signature(method, ["self", *arguments], shown)
        elif name in REQUIRED and not chat_only and not callable(getattr(adapter, name, None)):
            raise WrongShape(f"{shown}({', '.join(['self', *arguments])}) is missing.")
    _check_config(adapter, source)
    return adapter


@cache
def is_library(file: str) -> bool:
    """Whether a source file is Python's or an installed package's, and not the application's."""
    return (_is_installed(file) or is_standard(file)) and not file.startswith(tuple(_homes))


def is_standard(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) and not _is_installed(file)


def is_ours(file: str) -> bool:
    return file.startswith(_OURS)


def _is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file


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
    return found + _write_keywords(adapter)


def shape_of(adapter: object, source: Launch) -> Shape:
    """Describe a class, or the client of a service that has been opened."""
    operations = _operations_of(adapter)
    standard = methods_of(adapter)
    methods = {}
    for name in dir(adapter):
        if name.startswith("_") or not _has(adapter, name):
            continue
        if name in operations or name in standard:
            is_ours_to_call = True
        elif name in _STANDARD:
            is_ours_to_call = _takes(adapter, name, _STANDARD[name])
        else:  # A user's own `clean_up` may well empty a whole store.
            is_ours_to_call = name != "clean_up" or source.bundled
        if is_ours_to_call:
            methods[name] = _keywords_of(adapter, name)
    return Shape(standard, methods, operations, bool(getattr(adapter, "shared_folder", False)))


def _operations_of(adapter: object) -> dict[str, Any]:
    declared = getattr(adapter, "operations", None)
    # A method or a property of that name is the class's own business.
    if declared is None or callable(declared) or isinstance(declared, property):
        return {}
    if not isinstance(declared, Mapping):
        raise WrongShape(f"operations must be a dict, not {type(declared).__name__}.")
    try:
        return dict(json.loads(json.dumps(dict(declared))))
    except (TypeError, ValueError) as error:
        raise WrongShape(f"operations must hold only JSON values: {error}.") from None


def _takes(adapter: object, name: str, arguments: Sequence[str]) -> bool:
    defined = inspect.getattr_static(adapter, name, None)
    unbound = isinstance(adapter, type) and inspect.isfunction(defined)
    given = set(_keywords_of(adapter, name)).intersection(_STANDARD_KEYWORDS.get(name, ()))
    try:
        method = partial(getattr(adapter, name), **dict.fromkeys(given))
        check_signature(method, ["self", *arguments] if unbound else arguments)
    except WrongShape:
        return False
    return True


def _has(adapter: object, name: str) -> bool:
    return callable(getattr(adapter, name, None))


def _write_keywords(adapter: object) -> list[str]:
    taken = _keywords_of(adapter, "write") if _has(adapter, "write") else []
    return [name for name in WRITE_KEYWORDS if name in taken]


def _keywords_of(adapter: object, name: str) -> list[str]:
    """Return the keywords that a method takes beyond its required arguments."""
    try:
        parameters = inspect.signature(getattr(adapter, name)).parameters.values()
    except (TypeError, ValueError):  # Native code need not have a signature.
        return []
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    names = {each.name for each in parameters}
    standard = [each for each in _STANDARD_KEYWORDS.get(name, ()) if takes_any or each in names]
    optional = [each.name for each in parameters if each.default is not each.empty]
    return list(dict.fromkeys([*standard, *optional]))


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
