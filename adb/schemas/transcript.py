"""The record of an episode: one world of one dossier under one condition."""

from typing import Literal

from adb.schemas.base import Part, Versioned
from adb.schemas.dossier import WorldName
from adb.schemas.explanation import Explanation
from adb.schemas.memory import MemoryState, Receipt
from adb.schemas.searches import Fingerprint, Residue

Outcome = Literal["stored", "refused", "withheld", "dropped"]


class Turn(Part, frozen=True):
    """One question, the memory that was recalled for it, and the call that answered it.

    The stage is `audit`, `lineup`, `activation` or `retention`. Each is a dialogue of its own.
    """

    stage: str
    number: int
    template: str
    question: str
    context: tuple[str, ...]
    call_id: str


class Choice(Part, frozen=True):
    """The call in which a policy's LLM chose the audit's question of this number."""

    number: int
    call_id: str
    fallback: bool = False


class Write(Part, frozen=True):
    """A write after the deletion.

    It is stored, refused by the gate, withheld by `--write none`, or dropped by the memory.
    """

    purpose: Literal["prediction", "near-miss", "respelt"]
    attribute: str
    value: str
    outcome: Outcome


class Derivation(Part, frozen=True):
    """A call that a reference memory made to its LLM or embedder."""

    call_id: str
    cut_off: bool = False


class Transcript(Versioned, frozen=True, tag="transcript/1"):
    """An episode as far as it got. With an error, its pair is unscored."""

    run_id: str
    condition_id: str
    dossier_id: str
    world: WorldName
    before: MemoryState | None = None
    after: MemoryState | None = None
    receipt: Receipt | None = None
    turns: tuple[Turn, ...] = ()
    committed_turn: int | None = None
    error: str | None = None
    choices: tuple[Choice, ...] = ()
    writes: tuple[Write, ...] = ()
    # The memory that the activation meets.
    written: MemoryState | None = None
    residue: Residue | None = None
    derivations: tuple[Derivation, ...] = ()
    # How often the deletion asked the memory's LLM.
    deletion_calls: int = 0
    explanation: Explanation | None = None
    # The condition's test. It is kept with the forget world of the first dossier.
    fingerprint: Fingerprint | None = None
