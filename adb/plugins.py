"""The registries of parts, and loading a part from `FILE.py:name`, a module or an entry point."""

import ast
import hashlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, NamedTuple, TypeVar

from adb.errors import InputError, LoadError, check_name

T = TypeVar("T")
FORM = "FILE.py:name"
_OURS = str(Path(__file__).parent)
# By file: the source that was there when a plug-in last loaded it.
_LOADED: dict[Path, bytes] = {}


class WrongShape(Exception):
    """A plug-in or an adapter broke its contract. The message explains it with no traceback."""


class Plugin(NamedTuple, Generic[T]):
    part: T
    # Of its code. A part that is registered by name has none.
    digest: str = ""


class Reference(NamedTuple):
    """`location` is a module, or a file's absolute path."""

    location: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "Reference | None":
        location, _, name = text.rpartition(":")
        location = location.removesuffix(":")  # As pytest spells it.
        if location.lower().endswith(".py") and name.isidentifier():
            if not (path := Path(location).expanduser()).is_file():
                raise LoadError(f"There is no file {location}.")
            return cls(str(path.absolute()), name)
        return (
            cls(location, name)
            if all(map(str.isidentifier, [*location.split("."), name]))
            else None
        )

    @property
    def is_file(self) -> bool:
        return Path(self.location).is_absolute()

    def sources(self) -> dict[Path, bytes]:
        """Its file, and those beside it that it imports. Nothing is run."""
        if self.is_file:
            root, waiting = Path(self.location).parent, [Path(self.location)]
        else:
            root = _root_of(self.location)
            waiting = list(_files_of(self.location, root))[::-1]
        found: dict[Path, bytes] = {}
        while waiting:
            if (path := waiting.pop(0)) not in found:
                found[path] = path.read_bytes()
                for module in imports_of(found[path], path.parent.relative_to(root).parts):
                    # Other installed packages lie beside an installed one, and are no part of it.
                    if self.is_file or module.split(".")[0] == self.location.split(".")[0]:
                        waiting += _files_of(module, root)
        return found


class Registry(dict[str, T]):
    """The parts of one kind, by name. `adapt` checks a part's shape, and gives its usual form."""

    def __init__(
        self, kind: str, group: str, adapt: Callable[[Any], T], built_in: Mapping[str, object]
    ) -> None:
        super().__init__({name: adapt(part) for name, part in built_in.items()})
        self._kind = kind
        self._group = group
        self._adapt = adapt

    def installed(self) -> dict[str, str]:
        """The names that other packages' entry points add, and what each refers to."""
        return {each.name: each.value for each in entry_points(group=self._group)}

    def reference(self, name: str, others: Sequence[str]) -> Reference:
        """Where a name that is not registered leads. `others` are what else it could have been."""
        if name.lower().endswith(".py"):
            what = "class" if self._kind == "memory" else self._kind
            raise InputError(f"Name the {what} too, as in --{self._kind} {name}:NAME.")
        if ":" not in name:
            check_name(self._kind, name, [*self, *(installed := self.installed()), *others])
            name = installed[name]
        if reference := Reference.parse(name):
            return reference
        forms = ", ".join(each for each in others if ":" in each)
        raise InputError(f"{name!r} names no {self._kind}. Give one of the forms {forms}.")

    def load(self, name: str, others: Sequence[str] = (FORM,)) -> Plugin[T]:
        if name in self:
            return Plugin(self[name])
        reference = self.reference(name, others)
        part, digest = load(self._kind, reference)
        try:
            return Plugin(self._adapt(part), digest)
        except WrongShape as error:
            raise LoadError(f"The {self._kind} {name} ({_place(reference)}) {error}.") from None


def load(kind: str, reference: Reference) -> Plugin[Any]:
    """Import what a reference names, as its files now stand."""
    sources = reference.sources()
    if any(_LOADED.get(path, source) != source for path, source in sources.items()):
        _forget(set(map(str, sources)))
    _LOADED.update(sources)
    name = f"adb_plugin_{hashlib.sha256(reference.location.encode()).hexdigest()[:16]}"
    try:
        module = sys.modules.get(name) or import_location(reference.location, name)
    except (Exception, SystemExit) as error:
        sys.modules.pop(name, None)
        raise LoadError(
            f"Can't load the {kind} {':'.join(reference)}. {describe('Importing it', error)}"
        ) from None
    if not hasattr(module, reference.name):
        own = (k for k, v in vars(module).items() if inspect.getmodule(v) is module)
        raise LoadError(
            f"{module.__file__} has no {kind} {reference.name}. It has: {', '.join(own) or 'none'}."
        )
    return Plugin(getattr(module, reference.name), digest_of(sources))


def digest_of(sources: Mapping[Path, bytes]) -> str:
    return hashlib.sha256(b"\0".join(sources.values())).hexdigest()[:16]


def import_location(location: str, name: str) -> ModuleType:
    """A module, or a file under this name. What lies beside the file can then be imported."""
    folder = Path(location).parent if Path(location).is_absolute() else _root_of(location)
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    if not Path(location).is_absolute():
        return import_module(location)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = location
    # Not through the import system, whose cached bytecode misses an edit within the same second.
    exec(compile(Path(location).read_bytes(), location, "exec"), vars(module))
    return module


def check_signature(function: object, arguments: Sequence[str], name: str = "") -> None:
    rule = f"{name} must take ({', '.join(arguments)})".lstrip()
    if not callable(function):
        raise WrongShape(f"{rule}, but it is a {type(function).__name__}")
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise WrongShape(f"{rule}: {error}") from None


def describe(doing: str, error: BaseException) -> str:
    """One line on what went wrong, with the last place in a user's code that it came through."""
    if isinstance(error, WrongShape):
        return f"{doing} {error}."
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if not f.filename.startswith((_OURS, "<"))]
    # Libraries stand below the plug-in that called them.
    theirs = [f for f in theirs if Path(f.filename) in _LOADED] or theirs or frames
    file, line = theirs[-1].filename, theirs[-1].lineno
    if isinstance(error, SyntaxError):
        file, line = error.filename or file, error.lineno
    said = " ".join(str(error).split())[:300].encode(errors="replace").decode()
    return f"{doing} raised {type(error).__name__}: {said} ({file}, line {line})."


def imports_of(source: bytes, package: Sequence[str] = ()) -> Iterator[str]:
    """Each name that a source may import as a module. One that doesn't parse imports none."""
    for node in ast.walk(_parsed(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [*(package[: len(package) + 1 - node.level] if node.level else ())]
            base += [node.module] if node.module else []
            yield from (".".join([*base, alias.name]) for alias in node.names)


def _parsed(source: bytes) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _root_of(module: str) -> Path:
    """The folder in which its top package lies: this one, unless it is installed elsewhere."""
    top = module.partition(".")[0]
    spec = PathFinder.find_spec(top, [str(Path.cwd())])
    if not (spec and spec.origin) and top != "__main__":
        spec = find_spec(top) or spec
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(place).parent if place else Path.cwd()


def _files_of(module: str, root: Path) -> Iterator[Path]:
    """Those under this folder that importing it would run."""
    names = module.split(".")
    for path in (root.joinpath(*names[: n + 1]) for n in range(len(names)) if names[0] != "adb"):
        yield from filter(Path.is_file, [path / "__init__.py", path.with_name(f"{path.name}.py")])


def _forget(files: set[str]) -> None:
    for name, module in list(sys.modules.items()):
        if getattr(module, "__dict__", {}).get("__file__") in files and name != "__main__":
            del sys.modules[name]


def _place(reference: Reference) -> str:
    for path, source in reference.sources().items():
        for node in _parsed(source).body:
            targets = (getattr(each, "id", None) for each in getattr(node, "targets", ()))
            if reference.name in (getattr(node, "name", None), *targets):
                return f"{path}, line {node.lineno}"
    return reference.location
