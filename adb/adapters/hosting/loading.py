"""Import an adapter's class, and check its shape."""

import inspect
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType

from adb.adapters.hosting.wire import OPTIONAL, REQUIRED, Misfit, encodable
from adb.adapters.sources import Source, missing_extra

_OURS = str(Path(__file__).parent)
_LONGEST_TRACEBACK = 8000


def load(source: Source) -> type:
    try:
        module = _import(source.location)
    except ModuleNotFoundError as error:
        if source.bundled:
            raise Misfit(missing_extra(source.name, f"{error.name} is missing")) from None
        if error.name and f"{source.location}.".startswith(f"{error.name}."):
            raise Misfit(
                f"There is no module {error.name}, in this folder or installed beside adb. "
                "For a file, give its path: FILE.py:Class."
            ) from None
        raise
    adapter = getattr(module, source.adapter, None)
    if not isinstance(adapter, type):
        classes = inspect.getmembers(module, inspect.isclass)
        own = [name for name, each in classes if each.__module__ == module.__name__]
        raise Misfit(f"It has no class {source.adapter}. It has: {', '.join(own) or 'none'}.")
    if not source.url:
        _check_signature(adapter, source.adapter, ["context"])
    for name, arguments in (REQUIRED | OPTIONAL).items():
        shown = f"{source.adapter}.{name}"
        if inspect.isfunction(inspect.getattr_static(adapter, name, None)):
            _check_signature(getattr(adapter, name), shown, ["self", *arguments])
        elif name in REQUIRED and not callable(getattr(adapter, name, None)):
            raise Misfit(f"{shown}({', '.join(['self', *arguments])}) is missing.")
    return adapter


def methods_of(adapter: object) -> list[str]:
    return [name for name in OPTIONAL if callable(getattr(adapter, name, None))]


def explain(doing: str, error: BaseException) -> str:
    """One line on what went wrong, and then the adapter's own part of the traceback."""
    if isinstance(error, Misfit):
        return encodable(str(error))
    summary = traceback.TracebackException.from_exception(error)
    theirs = (f for f in summary.stack if not f.filename.startswith((_OURS, "<frozen")))
    summary.stack = traceback.StackSummary.from_list(list(theirs))
    said = " ".join(str(error).split())[:300]
    detail = "".join(summary.format()).rstrip()[-_LONGEST_TRACEBACK:]
    return encodable(f"{doing} raised {type(error).__name__}: {said}\n{detail}")


def _import(location: str) -> ModuleType:
    if not (path := Path(location)).is_absolute():
        return import_module(location)
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem not in sys.modules else f"adapter_{path.stem}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = location
    # Not through the import system, whose cached bytecode misses an edit within the same second.
    exec(compile(path.read_bytes(), location, "exec"), vars(module))
    return module


def _check_signature(function: Callable[..., object], name: str, arguments: Sequence[str]) -> None:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise Misfit(f"{name} must take ({', '.join(arguments)}): {error}.") from None
