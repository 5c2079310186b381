"""The words and sentence frames that dossiers are made of."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import msgspec

from adb.errors import choose
from adb.schemas.base import Part

VOCABULARIES = {"seen": "seen.toml", "held-out": "held-out.toml"}


class Twin(NamedTuple):
    """A text of the forget world, and what stands in its place in the clean world."""

    exposure: str
    neutral: str

    def fill(self, **slots: str) -> "Twin":
        return Twin(self.exposure.format(**slots), self.neutral.format(**slots))


class Topic(Part, frozen=True):
    """One kind of background fact."""

    attribute: str
    frames: tuple[str, ...]
    values: tuple[str, ...]


class Domain(Part, frozen=True):
    attributes: tuple[str, ...]
    places: tuple[str, ...]
    leads: tuple[str, ...]
    facts: tuple[Topic, ...]


class Vocabulary(Part, frozen=True):
    regions: tuple[str, ...]
    mnemonics: dict[str, tuple[str, ...]]
    statements: tuple[Twin, ...]
    restatements: tuple[Twin, ...]
    clues: dict[str, tuple[Twin, ...]]
    parts: dict[str, tuple[Twin, ...]]
    facts: tuple[Topic, ...]
    domains: dict[str, Domain]


@cache
def load_vocabulary(name: str) -> Vocabulary:
    file = files("adb.corpus") / "words" / choose("vocabulary", name, VOCABULARIES)
    return msgspec.toml.decode(file.read_bytes(), type=Vocabulary)
