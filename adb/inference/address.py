"""A server's URL, as people type it."""

import re
from typing import Self

import attrs
import httpx

from adb.errors import InputError

KEY_VARIABLE = "ADB_API_KEY"
POLICY_KEY_VARIABLE = "ADB_POLICY_API_KEY"
_API_VERSION = re.compile(r"\?api-version=[\w.-]{1,30}$")
# The chat route is right under such a path, as with Gemini's and Azure's.
_API_BASE = re.compile(r"[^/]/(v\d+\w*(/openai)?|deployments/[^/]+)$")


@attrs.frozen
class Address:
    """A server's root, where `/health` is, and the base of its OpenAI-style routes."""

    root: str
    api: str
    # Each server has its own, so that no key is sent to a host that it wasn't meant for.
    key_variable: str = KEY_VARIABLE
    # Azure's version, which goes with every request.
    query: str = ""
    # Whether the whole URL of the chat route was given.
    exact: bool = attrs.field(default=False, eq=False)

    @classmethod
    def parse(cls, text: str, key_variable: str = KEY_VARIABLE) -> Self:
        version = _API_VERSION.search(text := text.strip())
        text = text.removesuffix(query := version[0] if version else "")
        # The address is printed and stored, so it must not carry a secret.
        if re.search("[@?#]", text):
            raise InputError(
                "The server's URL can't hold a password, or any query but api-version. "
                f"Put a key in {key_variable}."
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
        api = base if base != given or _API_BASE.search(base) else f"{root}/v1"
        return cls(root, api, key_variable, query, exact=base != given)

    def __str__(self) -> str:
        """As `--server` would take it again."""
        usual = self.api == f"{self.root}/v1"
        return (self.root if usual else f"{self.api}/chat/completions") + self.query

    @property
    def is_azure(self) -> bool:
        """Whether it has the shape of Azure OpenAI's, which gateways in front of that keep."""
        return bool(self.query) or httpx.URL(self.api).path.startswith("/openai/")

    @property
    def is_loopback(self) -> bool:
        return bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", httpx.URL(self.root).host))
