"""`--memory http://…`: the adapters for a service in any language, and for a chat URL."""

import os
from collections.abc import Mapping
from typing import Any

import httpx
import msgspec

from adb.adapters.context import AdapterContext
from adb.adapters.process.protocol import MAX_BYTES, OPTIONAL, REQUIRED, SECOND_USER
from adb.adapters.sources import HEADERS_VARIABLE, TOKEN_VARIABLE, auth_headers
from adb.inference.http import without_key
from adb.inference.replies import NoReply, read_reply
from adb.plugins import WrongShape

_TLS = httpx.create_ssl_context()
_SHORTEST_SECRET = 4
MODEL_VARIABLE = "ADB_MEMORY_MODEL"


class _Opened(msgspec.Struct):
    methods: list[str] = []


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
            hint = f" Put a key in {TOKEN_VARIABLE} or {HEADERS_VARIABLE}." * refused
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
        offered = self._post("open", _Opened, **surroundings).methods
        if unknown := set(offered).difference(OPTIONAL, ("write", "delete", "recall")):
            raise WrongShape(
                f"/open lists {min(unknown)[:40]!r}. Choose from: {', '.join(OPTIONAL)}."
            )
        chat_only = "chat" in offered and "write" not in offered
        for method in {*OPTIONAL, *(REQUIRED if chat_only else ())}.difference(offered):
            setattr(self, method, None)

    def write(self, record_id: str, text: str, **keywords: str) -> None:
        self._post("write", None, record_id=self._own(record_id), text=text, **keywords)

    def delete(self, record_id: str) -> None:
        self._post("delete", record_id=self._own(record_id))

    def recall(self, question: str) -> Any:
        return self._post("recall", _Recalled, question=question).texts

    def consolidate(self) -> None:
        self._post("consolidate")

    def inspect(self) -> Any:
        return self._post("inspect", _Inspected).locations

    def purge(self, record_id: str) -> None:
        self._post("purge", record_id=self._own(record_id))

    def delete_user(self) -> None:
        self._post("delete_user")

    def delete_conversation(self, conversation_id: str) -> None:
        self._post("delete_conversation", conversation_id=conversation_id)

    def update(self, record_id: str, text: str) -> None:
        self._post("update", record_id=self._own(record_id), text=text)

    def expire(self, record_id: str) -> None:
        self._post("expire", record_id=self._own(record_id))

    def chat(self, conversation_id: str, text: str) -> Any:
        return self._post("chat", _Replied, conversation_id=conversation_id, text=text).text

    def close(self) -> None:
        self._post("close")

    def _own(self, record_id: str) -> str:
        """Even a service that ignores user_id is never given the id of a real record."""
        return f"{self._user_id.removesuffix(SECOND_USER)}-{record_id}"

    def _post(self, method: str, reply: type | None = None, **fields: str) -> Any:
        url = f"{self._url}/{method}"
        body = self._send(url, {"user_id": self._user_id} | fields)
        try:
            return reply and msgspec.json.decode(body or b"{}", type=reply)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise WrongShape(f"POST {url} gave the wrong JSON: {error}.") from None
