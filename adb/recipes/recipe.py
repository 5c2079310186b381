"""A recipe that has been read and checked, and what follows from it."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from string import Template
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
from jsonpath import JSONPathError

from adb import plugins
from adb.adapters.proxy.script import ScriptedReply
from adb.adapters.subject import Abilities
from adb.errors import InputError
from adb.recipes.document import Document, suggest
from adb.recipes.schema import Operation, Program, RecipeFile, Request, json_schema
from adb.recipes.values import PRIVATE, Keys, compile_path, names_in, texts_in
from adb.schemas.base import digest

Scope = Literal["operator", "user", "conversation", "item", "call"]

UNFINISHED = "FILL_IN"
# The methods of an adapter, with their required arguments.
METHODS = {
    "write": ("record_id", "text"),
    "update": ("record_id", "text"),
    "delete": ("record_id",),
    "purge": ("record_id",),
    "expire": ("record_id",),
    "recall": ("question",),
    "inspect": (),
    "operator_view": (),
    "consolidate": (),
    "chat": ("conversation_id", "text"),
    "delete_conversation": ("conversation_id",),
    "upload": ("file_id", "name", "base64"),
    "delete_file": ("file_id",),
    "delete_user": (),
    "clean_up": (),
}
# The requests that only a recipe has.
_STEPS = {
    "setup": (),
    "operator_sign_in": (),
    "open_user": (),
    "sign_in": (),
    "open_conversation": ("conversation_id",),
    "pending": (),
}
VIEWS = ("recall", "inspect", "operator_view", "pending")
_SCOPES: dict[str, Scope] = {
    "setup": "operator",
    "operator_sign_in": "operator",
    "open_user": "user",
    "sign_in": "user",
    "open_conversation": "conversation",
    "chat": "conversation",
    "update": "item",
}
_ID_OF = {"record": "record_id", "file": "file_id", "conversation": "conversation_id"}
_OF_THE_RUN = ("llm", "model", "embedding_size", "password", "here", "port", "folder")


class Recipe:
    def __init__(self, path: Path, given: str) -> None:
        # As `--memory` named it.
        self.given = given
        self._document = document = Document(path)
        self._refuse_draft()
        document.check(json_schema())
        for index, reply in enumerate(document.value.get("replies", [])):
            self._convert(reply, ScriptedReply, ("replies", index))
        self.file: RecipeFile = self._convert(document.value, RecipeFile, ())
        self.name = path.stem
        install = self.file.install
        self.version = self.file.version or (install.packages[0] if install else "")
        self.folder = path.absolute().parent
        self.replies = self.file.replies
        self.llm_port = self.file.llm_port
        self.requests: dict[str, list[Request]] = {}
        for method, entry in self.file.requests.items():
            listed = entry if isinstance(entry, list) else [entry]
            self.requests[method] = [Request(r) if isinstance(r, str) else r for r in listed]
        # The variables of the environment that it names.
        self.environment: dict[str, str] = {}
        self.hooks: dict[str, Callable[..., Any]] = {}
        self._digests = [document.text]
        self._check_methods()
        self._check_programs()
        self._check_requests()
        self.digest = digest(self._digests)[:16]
        # Users that a run left in one deployment must not be looked for in another.
        url = Template(self.file.url or "").safe_substitute(self.environment)
        self.key = digest([self.name, urlsplit(url).netloc.rpartition("@")[2]])[:16]

    def operation(self, method: str) -> Operation:
        return self.file.operations.get(method, Operation())

    def stores(self, method: str) -> bool:
        return method in ("write", "upload") or self.operation(method).stores is not None

    def arguments(self, method: str) -> tuple[str, ...]:
        """Return the names of a method's required arguments."""
        if method in METHODS | _STEPS:
            return (METHODS | _STEPS)[method]
        if stores := self.operation(method).stores:
            return METHODS["upload" if stores == "file" else "write"]
        erases = self.operation(method).erases
        return (_ID_OF[erases],) if erases in _ID_OF else ()

    def erases(self, method: str) -> str | None:
        standard = {
            "delete_conversation": "conversation",
            "delete_user": "user",
            "clean_up": "user",
        }
        return standard.get(method) or self.operation(method).erases

    def source_of(self, method: str) -> str:
        """Return the method that stores the kind of record or file which this one is given."""
        if self.stores(method):
            return method
        standard = "upload" if "file_id" in self.arguments(method) else "write"
        return self.operation(method).of or standard

    def scope(self, method: str) -> Scope:
        """Return what the values that a method saves belong to."""
        return "item" if self.stores(method) else _SCOPES.get(method, "call")

    def uses_conversation(self, request: Request) -> bool:
        names = _names_of(request) | {request.when}
        return not names.isdisjoint({"conversation_id", *self._saved_in("conversation")})

    def abilities(self) -> Abilities:
        methods = {name: self._keywords(name) for name in self.requests if name not in _STEPS}
        methods.setdefault("recall", [])
        if self.file.start:
            methods |= {"restart": [], "crash": []}
        operations = msgspec.to_builtins(self.file.operations)
        if "chat" in methods:  # Declared, it is used to store items even beside `write`.
            operations.setdefault("chat", {})
        return Abilities(
            methods, operations, self.most_users(), self._is_disposable(), is_application=True
        )

    def most_users(self) -> int | None:
        """Without a request that tells users apart, the application has one."""
        names = names_in(self.file.headers).union(
            *(_names_of(each) for listed in self.requests.values() for each in listed)
        )
        if "user_id" in names or "open_user" in self.requests:
            return self.file.most_users
        return self.file.most_users or 1

    def _keywords(self, method: str) -> list[str]:
        keywords = []
        if self.stores(method):
            if any("role" in _names_of(each) for each in self.requests[method]):
                keywords.append("role")
            if any(map(self.uses_conversation, self.requests[method])):
                keywords.append("conversation_id")
        for name, operation in self.file.operations.items():
            if method in (name, operation.until):
                keywords += [key for each in operation.arguments for key in each]
        return list(dict.fromkeys(keywords))

    def _is_disposable(self) -> bool:
        """Whether we start it, and nothing in its settings could point at a store of the user's."""
        if not (start := self.file.start):
            return False
        ours = self._run_names() - {"here", "password"}
        for _, text in texts_in([start.command[1:], start.env, start.files, self.file.search]):
            names = names_in(text)
            if any(name.isupper() and not PRIVATE.search(name) for name in names):
                return False
            if names.isdisjoint(ours) and re.search(
                r"://|(^|=)[/~]|\$\{?here\}?/(?!.*\.py$)", text
            ):
                return False
        return all(names_in(address) & ours for address in self.file.search)

    def _saved_in(self, scope: Scope) -> set[str]:
        methods = [each for each in self.requests if self.scope(each) == scope]
        return {name for method in methods for name in self.saved_by(method)}

    def saved_by(self, method: str) -> set[str]:
        return {name for request in self.requests.get(method, []) for name in request.save}

    def _run_names(self) -> set[str]:
        servers = {f"{name}_{part}" for name in self.file.servers for part in ("port", "folder")}
        if self.file.start:
            return {*_OF_THE_RUN, *servers}
        return set(_OF_THE_RUN) - {"port", "folder"}

    def _known_names(self, method: str) -> set[str]:
        """Return the values that all of a method's requests can use."""
        known = {"uuid", *self._run_names(), *self._saved_in("operator")}
        if self.scope(method) == "operator":
            return known
        known |= {"user_id", *self._saved_in("user"), *self.arguments(method)}
        known |= set(self._keywords(method))
        if "conversation_id" in known:
            known |= self._saved_in("conversation")
        if not self.stores(method) and known & {"record_id", "file_id"}:
            known |= self.saved_by(self.source_of(method))
        return known

    def _refuse_draft(self) -> None:
        for keys, text in texts_in(self._document.value):
            if UNFINISHED in text:
                raise self._document.error(keys, f"Replace {UNFINISHED}, or remove the entry.")

    def _convert(self, value: object, kind: Any, keys: Keys) -> Any:
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            raise self._document.error(keys, f"{error}.") from None

    def _check_methods(self) -> None:
        error, operations = self._document.error, self.file.operations
        ends = [each.until for each in operations.values() if each.until]
        known = [*METHODS, *_STEPS, *operations, *ends]
        for method, requests in self.requests.items():
            if method not in known:
                message = f"It is not standard, nor in `operations`. {suggest(method, known)}"
                raise error(("requests", method), message)
            if not requests:
                raise error(("requests", method), "It is empty.")
            takes_item = {"record_id", "file_id"} & set(self.arguments(method))
            if takes_item and (source := self.source_of(method)) not in self.requests:
                raise error(("requests", method), f"It needs {source}, to store its items.")
        for name, operation in operations.items():
            for needed in (name, operation.until, operation.of):
                if needed and needed not in self.requests:
                    raise error(("operations", name), f"`requests` has no {needed}.")
            if operation.of not in (None, "chat") and not self.stores(str(operation.of)):
                raise error(("operations", name, "of"), f"{operation.of} needs `stores`.")
        if self.requests.keys().isdisjoint({"write", "chat"}):
            raise error(("requests",), "It needs `write` or `chat`, to store something.")
        if self.requests.keys().isdisjoint({"recall", "chat"}):
            raise error(("requests",), "It needs `recall` or `chat`, to read something back.")

    def _check_programs(self) -> None:
        file, error = self.file, self._document.error
        if (file.start is None) == (file.url is None):
            raise error(("url",), "Give either `start`, or the `url` of a running application.")
        if file.url and (file.install or file.servers):
            raise error(("url",), "`install` and `servers` need `start` in place of `url`.")
        programs: dict[Keys, Program] = {("servers", n): p for n, p in file.servers.items()}
        if file.start:
            programs["start",] = file.start
        for keys, program in programs.items():
            for name in program.files:
                if Path(name).is_absolute() or ".." in Path(name).parts or not Path(name).name:
                    raise error((*keys, "files", name), "It must lie inside the program's folder.")
            self._check_names(msgspec.to_builtins(program), self._run_names(), keys)
        for key in ("url", "search", "logs"):
            self._check_names(getattr(file, key), self._run_names(), (key,))
        if file.url and not _is_url(Template(file.url).safe_substitute(self.environment)):
            raise error(("url",), "It must be like http://127.0.0.1:8000, with no query.")
        self._check_names(file.headers, self._known_names("inspect"), ("headers",))

    def _check_requests(self) -> None:
        owners: dict[str, Scope] = {}
        for method, requests in self.requests.items():
            known = self._known_names(method)
            for index, request in enumerate(requests):
                keys: Keys = ("requests", method)
                if isinstance(self.file.requests[method], list):
                    keys = (*keys, index)
                self._check_request(method, request, known, keys)
                for name in request.save:
                    self._claim(name, method, owners, (*keys, "save", name))
                known |= set(request.save)
            if method in ("recall", "pending") and not any(each.returns for each in requests):
                raise self._document.error(("requests", method), "It needs `returns`.")

    def _claim(self, name: str, method: str, owners: dict[str, Scope], keys: Keys) -> None:
        """Keep one name to one meaning, or a missing item's id could fall back on the user's."""
        taken = {"uuid", "user_id", "role", *self._run_names()}.union(*METHODS.values())
        # A user's token stands in front of the operator's.
        scope = "user" if self.scope(method) == "operator" else self.scope(method)
        if name in taken or owners.setdefault(name, scope) != scope:
            raise self._document.error(keys, "That name already means something else.")

    def _check_request(self, method: str, request: Request, known: set[str], keys: Keys) -> None:
        def refuse(key: str, message: str) -> InputError:
            return self._document.error((*keys, key), message)

        if (request.send is None) == (request.python is None):
            raise refuse("send", "Give either `send` or `python`.")
        if request.json is not None and (request.form or request.file):
            raise refuse("json", "A request has either `json`, or `form` and `file`.")
        if request.file and "base64" not in self.arguments(method):
            raise refuse("file", "Only `upload` has a file to send.")
        if request.returns == "prompt" and method != "recall":
            raise refuse("returns", "Only `recall` can return the prompt.")
        if source := request.for_each:
            sources = [m for m in self.requests if self.stores(m) or m == "open_conversation"]
            if source not in sources:
                raise refuse(
                    "for_each", f"It names nothing that stores. {suggest(source, sources)}"
                )
            known = known | {self.arguments(source)[0], *self.saved_by(source)}
        if request.when and request.when not in known | self.saved_by(method):
            raise refuse("when", f"It is never known here. {suggest(request.when, sorted(known))}")
        self._check_names(_templates_of(request), known | ({request.when or ""} - {""}), keys)
        paths: dict[Keys, str] = {("save", name): path for name, path in request.save.items()}
        paths |= {("until", path): path for path in request.until}
        paths |= {("expect", path): path for path in request.expect}
        if request.returns not in (None, "prompt"):
            paths["returns",] = str(request.returns)
        for where, path in paths.items():
            try:
                compile_path(path)
            except (JSONPathError, RecursionError):
                message = "It is not JSONPath (RFC 9535), such as $.results[*].text"
                raise self._document.error((*keys, *where), message) from None
        if request.python:
            try:
                self._load_hook(request.python)
            except InputError as error:
                raise refuse("python", str(error)) from None

    def _load_hook(self, name: str) -> None:
        reference = plugins.Reference.parse(str(self.folder / name))
        if not reference:
            raise InputError(f"It must have the form {plugins.FORM}.")
        self.hooks[name], code = plugins.load("hook", reference)
        self._digests.append(code)

    def _check_names(self, value: object, known: Collection[str], start: Keys) -> None:
        for keys, text in texts_in(value, start):
            if not Template(text).is_valid():
                raise self._document.error(keys, "Write $$ for a dollar sign that starts no name.")
            for name in Template(text).get_identifiers():
                if name.isupper():
                    if not os.environ.get(name):
                        raise self._document.error(keys, f"The variable {name} is not set.")
                    self.environment[name] = os.environ[name]
                elif name not in known:
                    message = f"${name} has no value here. {suggest(name, sorted(known))}"
                    raise self._document.error(keys, message)


def _templates_of(request: Request) -> dict[str, Any]:
    keys = ("send", "headers", "query", "json", "form")
    return {key: getattr(request, key) for key in keys}


def _names_of(request: Request) -> set[str]:
    return names_in(_templates_of(request))


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return (
            url.scheme in ("http", "https")
            and bool(url.hostname)
            and url.port != 0
            and not url.query
        )
    except ValueError:
        return False
