"""What all records share: strictness, a version tag and content digests."""

import hashlib
from typing import TypeVar

import msgspec


class Part(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A piece of a versioned record."""


class Versioned(Part, frozen=True, tag_field="schema"):
    """A record that stands alone. Its `schema` key holds its name and version."""


class _Header(msgspec.Struct):
    schema: str | None = None


V = TypeVar("V", bound=Versioned)


def decode(data: str | bytes, kind: type[V]) -> V:
    """Read one record, or raise `msgspec.DecodeError`."""
    # msgspec would take a lone struct without its tag, and so of any version.
    found = msgspec.json.decode(data, type=_Header).schema
    expected = kind.__struct_config__.tag
    if found is None:
        raise msgspec.ValidationError(f'It lacks the key "schema": "{expected}"')
    if found != expected:
        raise msgspec.ValidationError(
            f"Its schema is {found[:40]!r}, and this version of adb reads {expected!r}"
        )
    return msgspec.json.decode(data, type=kind)


def digest(value: object) -> str:
    """The SHA-256 of a text, or of any other value's JSON with its keys sorted."""
    data = value.encode() if isinstance(value, str) else msgspec.json.encode(value, order="sorted")
    return hashlib.sha256(data).hexdigest()
