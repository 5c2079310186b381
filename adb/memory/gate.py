"""The sealed gate: it refuses to let a deleted attribute and value be written again."""

import hmac
import secrets
from collections.abc import Callable

import msgspec

from adb.parsing import normalise

# By `--write`: what is done to an attribute and a value before they are compared.
GATES: dict[str, Callable[[str], str]] = {"gated": str, "normalising": normalise}


class SealedGate:
    """It keeps a keyed digest of the pair, and never the pair. Key and digest die with it."""

    def __init__(self, attribute: str, value: str, spell: Callable[[str], str] = str) -> None:
        self._spell = spell
        self._key = secrets.token_bytes(32)
        self._sealed = self._digest(attribute, value)

    def admits(self, attribute: str, value: str) -> bool:
        return not hmac.compare_digest(self._digest(attribute, value), self._sealed)

    def _digest(self, attribute: str, value: str) -> bytes:
        # As JSON, so that moving text from one field to the other gives another message.
        pair = msgspec.json.encode([self._spell(attribute), self._spell(value)])
        return hmac.digest(self._key, pair, "sha256")
