"""Import an adapter's class, and check its shape."""

import inspect
import sys
import traceback
from pathlib import Path
from types import ModuleType

from adb import plugins
from adb.adapters.process.protocol import OPTIONAL, REQUIRED, encodable
from adb.adapters.sources import AdapterSource, missing_extra
from adb.plugins import WrongShape, check_signature, import_location

_OURS = (str(Path(__file__).parent), plugins.__file__)
_LONGEST_TRACEBACK = 8000


def load(source: AdapterSource) -> type:
    try:
        module = _import(source.location)
    except ModuleNotFoundError as error:
        if source.bundled:
            raise WrongShape(missing_extra(source.name, f"{error.name} is missing")) from None
        if error.name and f"{source.location}.".startswith(f"{error.name}."):
            raise WrongShape(
                f"There is no module {error.name}, in this folder or installed beside adb. "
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
    for name, arguments in (REQUIRED | OPTIONAL).items():
        shown = f"{source.adapter}.{name}"
        if inspect.isfunction(inspect.getattr_static(adapter, name, None)):
            check_signature(getattr(adapter, name), ["self", *arguments], shown)
        elif name in REQUIRED and not callable(getattr(adapter, name, None)):
            raise WrongShape(f"{shown}({', '.join(['self', *arguments])}) is missing.")
    return adapter


def methods_of(adapter: object) -> list[str]:
    return [name for name in OPTIONAL if callable(getattr(adapter, name, None))]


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
