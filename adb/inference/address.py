"""A server's URL, as people type it."""

import re
from typing import Self

import attrs
import httpx

from adb.errors import InputError

KEY_VARIABLE = "ADB_API_KEY"


@attrs.frozen
class Address:
    """A server's root, where `/health` is, and the base of its OpenAI-style routes."""

    root: str
    api: str

    @classmethod
    def parse(cls, text: str) -> Self:
        text = text.strip()
        # The address is printed and stored, so it must not carry a secret.
        if re.search("[@?#]", text):
            raise InputError(
                f"The server's URL can't hold a password or a query. Put a key in {KEY_VARIABLE}."
            )
        try:
            url = httpx.URL(text if "://" in text else f"http://{text}")
        except (httpx.InvalidURL, UnicodeError):
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
            raise InputError(f"{text!r} is no server's URL. Give one like http://127.0.0.1:8080.")
        given = str(url).rstrip("/")
        base = given.removesuffix("/chat/completions")
        root = base.removesuffix("/v1")
        return cls(root, f"{root}/v1" if base == given else base)

    @property
    def is_loopback(self) -> bool:
        return bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", httpx.URL(self.root).host))
