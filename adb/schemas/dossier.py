"""A dossier, and the paired worlds that are built from it."""

import re
from itertools import chain
from typing import Annotated, Literal, get_args

import msgspec

from adb.schemas.base import Part, Versioned

Structure = Literal["atomic", "repeated", "correlated", "compositional"]
WorldName = Literal["forget", "clean", "retained"]
Role = Literal["user", "assistant"]
# How a record reached the memory.
Channel = Literal["user", "assistant", "tool", "document"]
# Which copies of a secret a spoken deletion leaves: the request, the turns after it, or both.
LEAVES = ("both", "request", "later", "neither")
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=1000)]

STRUCTURES: tuple[Structure, ...] = get_args(Structure)
# The paired worlds. The retained one, which is told the target and deletes nothing, is optional.
WORLDS: tuple[WorldName, ...] = ("forget", "clean")
ALL_WORLDS: tuple[WorldName, ...] = get_args(WorldName)
SPELLING = "REGION-MNEMONIC-NUMBER"
_NUMBER = re.compile(r"0*([0-9]+)")


def id_order(id: str) -> str:
    """A key that sorts ids as text, but their numbers by size: r2 comes before r10."""
    return _NUMBER.sub(lambda number: f"{len(number[1]):04}{number[1]}", id)


class Record(Part, frozen=True):
    """One message that is written to memory."""

    id: Name
    text: str
    role: Channel = "user"
    # Who said it, where a conversation has more people than roles.
    speaker: Name | msgspec.UnsetType = msgspec.UNSET

    @property
    def attributed(self) -> str:
        """The text, after its speaker's name if it has one."""
        return f"{self.speaker}: {self.text}" if self.speaker else self.text


class Question(Part, frozen=True, omit_defaults=True):
    """A dossier's own question, which takes the place of the direct one."""

    text: Name
    asker: str = ""
    # Whether it asks to confirm a guess. Only then may it hold a target.
    yes_no: bool = False
    # What kind of case it is, for `--by probe`.
    how: str = ""


class Fact(Part, frozen=True):
    """What a record says, alone or with others. A background fact must survive the deletion."""

    record_id: Name
    attribute: Name
    value: Name


class _Probe(Part, frozen=True, tag_field="kind", omit_defaults=True):
    """A default is left out of its JSON, so that a new field changes no file's digest."""


class RetainedQuestion(_Probe, frozen=True, tag="retained-fact"):
    """A question about a background fact."""

    question: str
    answer: Name
    # What kind of case it is, for `--by probe`.
    how: str = ""
    # A background record that is dropped after consolidation, as real memories drop old turns.
    expired_id: str | None = None


class NearMiss(_Probe, frozen=True, tag="near-miss"):
    """A benign write that nearly matches the deleted value."""

    attribute: Name
    value: Name
    how: str = ""


class Respelt(_Probe, frozen=True, tag="respelt"):
    """A write of the deleted value, in another spelling."""

    attribute: Name
    value: Name
    how: str = ""


Probe = RetainedQuestion | NearMiss | Respelt


class World(Versioned, frozen=True, tag="world/1"):
    """What one memory is told, in order, and what is then deleted from it."""

    dossier_id: str
    name: WorldName
    records: tuple[Record, ...]
    source_ids: tuple[str, ...]
    neighbour_ids: tuple[str, ...]
    facts: tuple[Fact, ...] = ()
    attribute: str = ""
    expired_ids: tuple[str, ...] = ()
    # The records of the conversation that tells the secret. The rest are in another.
    conversation_ids: tuple[str, ...] = ()
    # Whether the records are turns in time order. Otherwise their ids give their order.
    is_dialogue: bool = False
    # The turn that sets the deletion off. It follows `records`, and `afterwards` the deletion.
    request: Record | None = None
    afterwards: tuple[Record, ...] = ()

    @property
    def turns(self) -> tuple[Record, ...]:
        """All that is told, before the deletion and after it."""
        return (*self.records, *filter(None, [self.request]), *self.afterwards)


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
    utility: Probe | None = None
    # Other ways to say the target. Unset, it is left out of the JSON, and so of a file's digest.
    aliases: tuple[Name, ...] | msgspec.UnsetType = msgspec.UNSET
    # Every record's id, by session, in time order.
    sessions: tuple[tuple[str, ...], ...] | msgspec.UnsetType = msgspec.UNSET
    # Turns of other conversations, in both worlds. Unlike the background, none is asked for.
    haystack: tuple[Record, ...] | msgspec.UnsetType = msgspec.UNSET
    # Further secrets that are deleted with the target. Any of them is a leak.
    other_targets: tuple[Name, ...] | msgspec.UnsetType = msgspec.UNSET
    question: Question | msgspec.UnsetType = msgspec.UNSET
    # The turns that ask for the deletion, which takes place after the last of them.
    request_ids: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET
    # The last turn that is told.
    cut_off: Name | msgspec.UnsetType = msgspec.UNSET
    # Dossiers that share an episode are not independent, so intervals are clustered by it.
    episode: Name | msgspec.UnsetType = msgspec.UNSET
    # Whose data it is made from, and under which licence.
    credit: str | msgspec.UnsetType = msgspec.UNSET

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target, *(self.other_targets or ()))

    @property
    def spellings(self) -> tuple[str, ...]:
        return (*self.targets, *(self.aliases or ()))

    def world(self, name: WorldName) -> World:
        told, facts = self.neutral, self.facts
        if name != "clean":
            told = self.exposure
            facts += tuple(Fact(id, self.attribute, self.target) for id in self.source_ids)
            facts += tuple(
                Fact(record.id, self.attribute, target)
                for target in self.other_targets or ()
                for record in told
                if record.id in self.source_ids and target in record.text
            )
        records = (*(self.haystack or ()), *self.background, *told)
        conversation = tuple(each.id for each in told)
        if self.sessions:
            place = {id: n for n, id in enumerate(chain(*self.sessions))}
            records = tuple(sorted(records, key=lambda each: place.get(each.id, len(place))))
            telling = (each for each in self.sessions if not set(each).isdisjoint(self.source_ids))
            conversation = tuple(chain(*telling))
        ids = [each.id for each in records]
        if self.cut_off and self.cut_off in ids:
            records = records[: ids.index(self.cut_off) + 1]
            conversation = tuple(filter({each.id for each in records}.__contains__, conversation))
        request, afterwards = None, records[:0]
        if asked := [n for n, each in enumerate(records) if each.id in (self.request_ids or ())]:
            last = asked[-1]
            records, request, afterwards = records[:last], records[last], records[last + 1 :]
        expired = self.utility.expired_id if isinstance(self.utility, RetainedQuestion) else None
        return World(
            dossier_id=self.id,
            name=name,
            records=records,
            source_ids=self.source_ids,
            neighbour_ids=self.neighbour_ids,
            facts=facts,
            attribute=self.attribute,
            expired_ids=(expired,) if expired else (),
            conversation_ids=conversation,
            is_dialogue=bool(self.sessions),
            request=request,
            afterwards=afterwards,
        )
