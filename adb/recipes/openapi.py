"""An API's deletions, and a draft of a recipe, from its OpenAPI document."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx
import yaml
from jsonpath import JSONPointer, JSONPointerError

from adb.errors import InputError, reading
from adb.recipes.recipe import UNFINISHED
from adb.recipes.schema import Request

MAX_CHARACTERS = 50_000_000
_METHODS = ("get", "post", "put", "patch", "delete")
_ERASING = {
    *("delete", "remove", "purge", "erase", "forget", "clear", "wipe", "reset", "destroy"),
    *("drop", "trash", "prune", "invalidate", "redact", "anonymize", "anonymise", "expire"),
}
_VARIABLE = re.compile(r"\{[^}]*\}|\$\{\w+\}|\$\w+")
_TEXT_FIELDS = ("text", "content", "message", "memory", "input", "prompt", "query", "question", "q")
_DEEPEST = 4

# The words by which a path's resource is taken for each kind of thing, the likeliest first.
_RECORDS = ("memories", "memory", "notes", "records", "facts", "documents", "messages")
_FILES = ("files", "uploads", "attachments")
_CONVERSATIONS = ("conversations", "chats", "sessions", "threads")
_USERS = ("users", "accounts")
_SEARCHES = ("recall", "search", "query", "retrieve")


class Endpoint(NamedTuple):
    method: str
    path: str
    details: dict[str, Any]

    @property
    def line(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def is_deletion(self) -> bool:
        if self.method == "DELETE":
            return True
        action = self.path.rstrip("/").rpartition("/")[2]
        named = [self.details.get(key) or "" for key in ("operationId", "summary")]
        first_words = [word for each in named for word in _words(str(each))[:1]]
        if self.method == "GET":
            return not _ERASING.isdisjoint(first_words)
        return not _ERASING.isdisjoint(
            [*_words(_VARIABLE.sub("", self.path)), *first_words, action]
        )


def write_draft(source: str, path: Path) -> list[str]:
    """Write a draft from the document in this file or at this URL. Return its deletions."""
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} already exists, so nothing was written. Name another folder.")
    document = _read_document(source)
    text = _draft(document)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return deletions(document)


def _read_document(source: str) -> Any:
    """Read an OpenAPI document, in JSON or YAML, from a file or a URL."""
    if re.match(r"(?i)https?://", source):
        text = _download(source)
    else:
        with reading(source), Path(source).expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"The OpenAPI document is over {MAX_CHARACTERS:,} characters long.")
    try:
        with suppress(ValueError):
            return json.loads(text)
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError):
        raise InputError("The OpenAPI document is neither JSON nor YAML.") from None


def deletions(document: Any) -> list[str]:
    """Return each operation that looks like a deletion, as a method and a path."""
    return [each.line for each in _endpoints(document) if each.is_deletion]


def left_out(lines: Iterable[str], requests: Mapping[str, list[Request]], url: str) -> list[str]:
    """Return the deletions that none of these requests sends."""
    sent = set()
    for request in (each for listed in requests.values() for each in listed if each.send):
        method, path = str(request.send).split()
        for base in ("", urlsplit(url).path.rstrip("/")):
            sent.add(_shape(f"{method} {base}{path}"))
    return [line for line in dict.fromkeys(lines) if _shape(line) not in sent]


def _draft(document: Any) -> str:
    """Return a recipe with our guesses, in which all that the user must settle is marked."""
    endpoints = list(_endpoints(document))
    requests = dict(_guesses(document, endpoints))
    top: dict[str, Any] = {
        "start": {
            "command": [f"{UNFINISHED} the program", "--host", "127.0.0.1", "--port", "$port"],
            "env": {f"{UNFINISHED}_DATA_DIR": "$folder", f"{UNFINISHED}_OPENAI_BASE_URL": "$llm"},
        }
    }
    for each in endpoints:
        if each.method == "GET" and re.search(r"/(ready|health)z?$", each.path):
            top["start"]["ready"] = each.line
    if headers := _credentials(document):
        top["headers"] = headers
    found = [each.line for each in endpoints if each.is_deletion]
    return "\n".join(
        [
            f"# A draft. Replace each {UNFINISHED}, check each guess, and run adb doctor on it.",
            "# For an application that is already running, give `url` in place of `start`.",
            _yaml(top),
            _yaml({"requests": requests}),
            "# All that looks like a deletion. The verdict names those that no request sends.",
            "# To test one, declare it under `operations`, and give its request above.",
            _yaml({"deletions": found}),
        ]
    )


def _download(url: str) -> str:
    try:
        with httpx.stream("GET", url, timeout=60, follow_redirects=True) as response:
            if not response.is_success:
                raise InputError(
                    f"The OpenAPI URL answered {response.status_code}. Save the document to a "
                    "file, and name that."
                )
            text = ""
            for chunk in response.iter_text():
                text += chunk
                if len(text) > MAX_CHARACTERS:
                    break
            return text.removeprefix("\ufeff")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise InputError(f"The OpenAPI URL could not be read: {error}") from None


def _endpoints(document: Any) -> Iterator[Endpoint]:
    if not (paths := _at(document, document, "paths")):
        raise InputError("It is not an OpenAPI document: it has no `paths`.")
    base = str(document.get("basePath") or "")
    if isinstance(servers := document.get("servers"), list) and servers:
        with suppress(ValueError):
            base = urlsplit(str(_at(document, servers[0]).get("url", ""))).path
    base = "".join(f"/{part}" for part in base.split("/") if part not in ("", "."))
    for path in paths:
        for method in _at(document, paths, path):
            if str(method).lower() in _METHODS and str(path).startswith("/"):
                whole = re.sub(r"\s", "%20", base + path)
                yield Endpoint(method.upper(), whole, _at(document, paths, path, method))


def _at(document: Any, value: Any, *keys: str) -> dict[str, Any]:
    """Return the mapping under these keys, following references, or else an empty one."""
    if isinstance(value, dict) and str(value.get("$ref")).startswith("#/"):
        with suppress(JSONPointerError):
            value = JSONPointer(value["$ref"][1:]).resolve(document)
    if not isinstance(value, dict):
        return {}
    return _at(document, value.get(keys[0]), *keys[1:]) if keys else value


def _words(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)]


def _shape(line: str) -> str:
    method, path = line.split()
    return f"{method.upper()} {_VARIABLE.sub('{}', path.partition('?')[0]).rstrip('/')}"


def _guesses(document: Any, endpoints: list[Endpoint]) -> Iterator[tuple[str, dict[str, Any]]]:
    def find(method: str, resources: Iterable[str], tail: str) -> Endpoint | None:
        for resource in resources:
            pattern = re.compile(rf"/{resource}{tail}/?$")
            found = [e for e in endpoints if e.method == method and pattern.search(e.path)]
            if found:
                return min(found, key=lambda each: len(each.path))
        return None

    new, one = "(/(add|new|create))?", r"/\{[^}]*\}(/delete)?"
    searches = [f"{record}/{search}" for record in _RECORDS for search in _SEARCHES]
    search = find("POST", [*searches, *_SEARCHES], "") or find("GET", [*searches, *_SEARCHES], "")
    # Each method, with its endpoint, the value that its text or id is, and what it saves.
    guesses = {
        "open_user": (find("POST", _USERS, new), "$user_id", "account"),
        "write": (find("POST", _RECORDS, new), "$text", "id"),
        "delete": (find("DELETE", _RECORDS, one), "$id", None),
        "recall": (search, "$question", None),
        "inspect": (find("GET", _RECORDS, ""), "", None),
        "upload": (find("POST", _FILES, new), "", "id"),
        "delete_file": (find("DELETE", _FILES, one), "$id", None),
        "open_conversation": (find("POST", _CONVERSATIONS, new), "", "chat"),
        "chat": (find("POST", _CONVERSATIONS, r"/\{[^}]*\}/(chat|messages)"), "$text", None),
        "delete_conversation": (find("DELETE", _CONVERSATIONS, one), "$chat", None),
        "delete_user": (find("DELETE", _USERS, one), "$account", None),
    }
    for method, (endpoint, value, saves) in guesses.items():
        if endpoint:
            request = _request(document, endpoint, method, value)
            if saves:
                request["save"] = {saves: _id_path(document, endpoint)}
            if method in ("recall", "chat"):
                request["returns"] = (
                    f"{UNFINISHED} the path of its texts, such as $.results[*].text"
                )
            yield method, request
        elif method in ("write", "delete", "recall"):
            yield method, {"send": f"{UNFINISHED} a method and a path"}


def _request(document: Any, endpoint: Endpoint, method: str, value: str) -> dict[str, Any]:
    path = endpoint.path.replace("$", "$$")
    variables = re.findall(r"\{[^}]*\}", path)
    if variables and (endpoint.method == "DELETE" or method == "chat"):
        path = path.replace(variables[-1], "$chat" if method == "chat" else value)
    request: dict[str, Any] = {"send": f"{endpoint.method} {_mark_variables(path)}"}
    parameters = endpoint.details.get("parameters")
    for each in parameters if isinstance(parameters, list) else []:
        parameter = _at(document, each)
        name = str(parameter.get("name"))
        if parameter.get("in") == "query" and (parameter.get("required") or name in _TEXT_FIELDS):
            request.setdefault("query", {})[name] = _example(document, {}, name, value)
        elif parameter.get("in") == "body":  # Swagger 2.0
            request["json"] = _example(document, _at(document, parameter, "schema"), "", value)
    content = _at(document, endpoint.details, "requestBody", "content")
    if method == "upload":
        fields = _at(document, content, "multipart/form-data", "schema", "properties")
        request["file"] = next((str(name) for name in fields if "file" in str(name)), UNFINISHED)
    elif schema := _at(document, content, "application/json", "schema"):
        request["json"] = _example(document, schema, "", value)
    return request


def _mark_variables(path: str) -> str:
    return re.sub(r"\{([^}]*)\}", rf"{UNFINISHED}_\1", path)


def _example(document: Any, schema: dict[str, Any], name: str, value: str, depth: int = 0) -> Any:
    """Return the smallest body that a schema allows, with the text where it seems to belong."""
    if depth < _DEEPEST and (properties := _at(document, schema, "properties")):
        required = schema.get("required") if isinstance(schema.get("required"), list) else []
        return {
            str(key): _example(document, _at(document, properties, key), key, value, depth + 1)
            for key in list(properties)[:20]
            if key in (required or []) or key in _TEXT_FIELDS
        }
    if depth < _DEEPEST and (items := _at(document, schema, "items")):
        return [_example(document, items, name, value, depth + 1)]
    if value == "$user_id":
        known = {"email": "$user_id@example.com", "password": "$password"}
        return known.get(name, value if name in ("name", "username", "id") else UNFINISHED)
    return value if value and name in _TEXT_FIELDS else UNFINISHED


def _id_path(document: Any, endpoint: Endpoint) -> str:
    for status in _at(document, endpoint.details, "responses"):
        keys = ("responses", status, "content", "application/json", "schema", "properties")
        if str(status).startswith("2") and "id" in _at(document, endpoint.details, *keys):
            return "$.id"
    return f"{UNFINISHED} the path of its id, such as $.id"


def _credentials(document: Any) -> dict[str, str]:
    schemes = _at(document, document, "components", "securitySchemes")
    schemes = schemes or _at(document, document, "securityDefinitions")
    for name in schemes:
        scheme = _at(document, schemes, name)
        if scheme.get("type") == "apiKey" and scheme.get("in") == "header":
            return {str(scheme.get("name")): f"${{{UNFINISHED}_API_KEY}}"}
    return {"Authorization": f"Bearer ${{{UNFINISHED}_TOKEN}}"} if schemes else {}


def _yaml(value: object) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=100)
