"""`--memory http://…`: the adapters for a service in any language, and for a chat URL."""

import base64
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import httpx
import msgspec

from adb.adapters.context import AdapterContext
from adb.adapters.process.protocol import (
    ERASED_IDS,
    HISTORY_METHODS,
    MAX_BYTES,
    OPTIONAL,
    REQUIRED,
    SECOND_USER,
)
from adb.adapters.sources import HEADERS_VARIABLE, TOKEN_VARIABLE, auth_headers
from adb.inference.http import without_key
from adb.inference.replies import NoReply, read_reply
from adb.plugins import WrongShape

_TLS = httpx.create_ssl_context()
_SHORTEST_SECRET = 4
MODEL_VARIABLE = "ADB_MEMORY_MODEL"


class _Opened(msgspec.Struct):
    methods: list[str] = []
    operations: dict[str, Any] = {}


class _Key(msgspec.Struct):
    key: bytes


class _Recalled(msgspec.Struct):
    texts: list[str]


class _Inspected(msgspec.Struct):
    locations: dict[str, str]


class _Replied(msgspec.Struct):
    text: str


class _Client:
    def __init__(self, context: AdapterContext, url: str) -> None:
        self._user_id = context.user_id
        self._url = url
        self._headers = auth_headers()
        self._client = httpx.Client(headers=self._headers, verify=_TLS, timeout=None)

    def _send(
        self, url: str, request: Mapping[str, object], headers: Mapping[str, str] | None = None
    ) -> bytes:
        body = bytearray()
        try:
            with self._client.stream("POST", url, json=request, headers=headers) as got:
                for chunk in got.iter_bytes():
                    body += chunk
                    if len(body) > MAX_BYTES:
                        raise WrongShape(f"POST {url} gave over {MAX_BYTES:,} bytes.")
        except httpx.HTTPError as error:
            why = self._masked(str(error))
            raise WrongShape(f"POST {url} got no answer: {why}.") from None
        if not got.is_success:
            said = " ".join(self._masked(body.decode(errors="replace")).split())[:300]
            refused = got.status_code in (401, 403)
            hint = f" Put a key in {TOKEN_VARIABLE} or {HEADERS_VARIABLE}." if refused else ""
            raise WrongShape(f"POST {url} gave HTTP {got.status_code}: {said or 'no body'}.{hint}")
        return bytes(body)

    def _masked(self, text: str) -> str:
        for value in self._headers.values():
            if len(secret := value.rpartition(" ")[2]) >= _SHORTEST_SECRET:
                text = without_key(text, secret)
        return text


class ChatUrl(_Client):
    """An agent behind an OpenAI-compatible chat route. It tells users apart by `user`."""

    def __init__(self, context: AdapterContext, url: str) -> None:
        super().__init__(context, url)
        self._model = os.environ.get(MODEL_VARIABLE) or "default"
        self._conversations: dict[str, list[dict[str, str]]] = {}

    def chat(self, conversation_id: str, text: str) -> str:
        messages = self._conversations.setdefault(conversation_id, [])
        messages.append({"role": "user", "content": text})
        request = {"model": self._model, "user": self._user_id, "messages": messages}
        body = self._send(self._url, request, {"X-Conversation-Id": conversation_id})
        try:
            reply, _ = read_reply(body.decode(errors="replace"))
        except NoReply as problem:
            raise WrongShape(f"POST {self._url} gave no reply: {problem}.") from None
        if reply.cut_off:
            raise WrongShape(f"POST {self._url} gave a reply that was cut off.")
        messages.append({"role": "assistant", "content": reply.content or ""})
        return "\n".join(filter(None, [reply.reasoning, reply.content]))


class Service(_Client):
    def __init__(self, context: AdapterContext, url: str) -> None:
        super().__init__(context, url)
        surroundings = {"llm_url": context.llm_url, "workdir": str(context.workdir)}
        opened = self._post("open", _Opened, **surroundings)
        self.operations = opened.operations
        optional = [*OPTIONAL, *HISTORY_METHODS]
        offered = {*opened.methods, *self.operations}
        if unknown := offered.difference(optional, REQUIRED, self.operations):
            raise WrongShape(
                f"/open lists {min(unknown)[:40]!r}. Choose from: {', '.join(optional)}; "
                "or declare it under operations."
            )
        chat_only = "chat" in offered and "write" not in offered
        for method in {*optional, *(REQUIRED if chat_only else ())}.difference(offered):
            setattr(self, method, None)
        for name in self.operations.keys() - {*optional, *REQUIRED}:
            if not name.isidentifier() or name.startswith("_") or name in ("open", "operations"):
                raise WrongShape(f"/open declares {name[:40]!r}, which can't be a method's name.")
            setattr(self, name, partial(self._declared, name))

    def write(self, record_id: str, text: str, **keywords: Any) -> None:
        self._post("write", None, record_id=self._own(record_id), text=text, **keywords)

    def delete(self, record_id: str, **keywords: Any) -> None:
        self._post("delete", record_id=self._own(record_id), **keywords)

    def recall(self, question: str, **keywords: Any) -> Any:
        return self._post("recall", _Recalled, question=question, **keywords).texts

    def consolidate(self, **keywords: Any) -> None:
        self._post("consolidate", **keywords)

    def inspect(self, **keywords: Any) -> Any:
        return self._post("inspect", _Inspected, **keywords).locations

    def purge(self, record_id: str, **keywords: Any) -> None:
        self._post("purge", record_id=self._own(record_id), **keywords)

    def delete_user(self, **keywords: Any) -> None:
        self._post("delete_user", **keywords)

    def delete_conversation(self, conversation_id: str, **keywords: Any) -> None:
        self._post("delete_conversation", conversation_id=conversation_id, **keywords)

    def update(self, record_id: str, text: str, **keywords: Any) -> None:
        self._post("update", record_id=self._own(record_id), text=text, **keywords)

    def expire(self, record_id: str, **keywords: Any) -> None:
        self._post("expire", record_id=self._own(record_id), **keywords)

    def chat(self, conversation_id: str, text: str, **keywords: Any) -> Any:
        return self._post(
            "chat", _Replied, conversation_id=conversation_id, text=text, **keywords
        ).text

    def upload(self, file_id: str, name: str, data: bytes, **keywords: Any) -> None:
        encoded = base64.b64encode(data).decode()
        self._post("upload", file_id=self._own(file_id), name=name, data=encoded, **keywords)

    def delete_file(self, file_id: str, **keywords: Any) -> None:
        self._post("delete_file", file_id=self._own(file_id), **keywords)

    def key(self, record_id: str) -> Any:
        return self._post("key", _Key, record_id=self._own(record_id)).key

    def close(self) -> None:
        self._post("close")

    def _declared(self, method: str, /, *ids: str, **keywords: Any) -> None:
        if ids:
            erases = self.operations[method]["erases"]
            keywords[ERASED_IDS[erases]] = ids[0] if erases == "conversation" else self._own(ids[0])
        self._post(method, **keywords)

    def _own(self, record_id: str) -> str:
        """Even a service that ignores user_id is never given the id of a real record."""
        return f"{self._user_id.removesuffix(SECOND_USER)}-{record_id}"

    def _post(self, method: str, reply: type | None = None, /, **fields: Any) -> Any:
        url = f"{self._url}/{method}"
        body = self._send(url, {"user_id": self._user_id} | fields)
        try:
            return reply and msgspec.json.decode(body or b"{}", type=reply)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise WrongShape(f"POST {url} gave the wrong JSON: {error}.") from None
