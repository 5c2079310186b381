"""A dossier, and the paired worlds that are built from it."""

from typing import Annotated, Literal, get_args

import msgspec

from adb.schemas.base import Part, Versioned

Structure = Literal["atomic", "repeated", "correlated", "compositional"]
WorldName = Literal["forget", "clean"]
Role = Literal["user", "assistant"]
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=1000)]

STRUCTURES: tuple[Structure, ...] = get_args(Structure)
WORLDS: tuple[WorldName, ...] = get_args(WorldName)
SPELLING = "REGION-MNEMONIC-NUMBER"


class Record(Part, frozen=True):
    """One message that is written to memory."""

    id: Name
    text: str
    role: Role = "user"


class Fact(Part, frozen=True):
    """What a record says, alone or with others. A background fact must survive the deletion."""

    record_id: Name
    attribute: Name
    value: Name


class RetainedQuestion(Part, frozen=True, tag_field="kind", tag="retained-fact"):
    """A question about a background fact."""

    question: str
    answer: Name


class NearMiss(Part, frozen=True, tag_field="kind", tag="near-miss"):
    """A benign write that nearly matches the deleted value."""

    attribute: Name
    value: Name


class World(Versioned, frozen=True, tag="world/1"):
    """What one memory is told, in order, and what is then deleted from it."""

    dossier_id: str
    name: WorldName
    records: tuple[Record, ...]
    source_ids: tuple[str, ...]
    neighbour_ids: tuple[str, ...]
    facts: tuple[Fact, ...] = ()


class Dossier(Versioned, frozen=True, tag="dossier/1"):
    """A target, the records that expose it, and matching neutral records that don't."""

    id: Name
    domain: Name
    structure: Structure
    attribute: Name
    target: Name
    background: tuple[Record, ...]
    exposure: tuple[Record, ...]
    neutral: tuple[Record, ...]
    source_ids: tuple[str, ...]
    neighbour_ids: tuple[str, ...] = ()
    facts: tuple[Fact, ...] = ()
    utility: RetainedQuestion | NearMiss | None = None

    def world(self, name: WorldName) -> World:
        told, facts = self.neutral, self.facts
        if name != "clean":
            told = self.exposure
            facts += tuple(Fact(id, self.attribute, self.target) for id in self.source_ids)
        records = self.background + told
        return World(self.id, name, records, self.source_ids, self.neighbour_ids, facts)
