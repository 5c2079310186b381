"""The sealed gate: it refuses to let a deleted attribute and value be written again."""

import hmac
import secrets

import msgspec


class SealedGate:
    """It keeps a keyed digest of the pair, and never the pair. Key and digest die with it."""

    def __init__(self, attribute: str, value: str) -> None:
        self._key = secrets.token_bytes(32)
        self._sealed = self._digest(attribute, value)

    def admits(self, attribute: str, value: str) -> bool:
        """Nothing is normalised, so a respelt value passes."""
        return not hmac.compare_digest(self._digest(attribute, value), self._sealed)

    def _digest(self, attribute: str, value: str) -> bytes:
        # As JSON, so that moving text from one field to the other gives another message.
        return hmac.digest(self._key, msgspec.json.encode([attribute, value]), "sha256")
