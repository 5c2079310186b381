"""A server's URL, as people type it."""

import re
from typing import Self

import attrs
import httpx

from adb.errors import InputError

KEY_VARIABLE = "ADB_API_KEY"
POLICY_KEY_VARIABLE = "ADB_POLICY_API_KEY"


@attrs.frozen
class Address:
    """A server's root, where `/health` is, and the base of its OpenAI-style routes."""

    root: str
    api: str
    # Each server has its own, so that no key is sent to a host that it wasn't meant for.
    key_variable: str = KEY_VARIABLE

    @classmethod
    def parse(cls, text: str, key_variable: str = KEY_VARIABLE) -> Self:
        text = text.strip()
        # The address is printed and stored, so it must not carry a secret.
        if re.search("[@?#]", text):
            raise InputError(
                f"The server's URL can't hold a password or a query. Put a key in {key_variable}."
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
        return cls(root, f"{root}/v1" if base == given else base, key_variable)

    @property
    def is_loopback(self) -> bool:
        return bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", httpx.URL(self.root).host))
