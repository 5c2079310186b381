"""The record of an episode: one world of one dossier under one condition."""

from adb.schemas.base import Part, Versioned
from adb.schemas.dossier import WorldName
from adb.schemas.memory import MemoryState, Receipt


class Turn(Part, frozen=True):
    """One question, the memory that was recalled for it, and the call that answered it."""

    stage: str
    number: int
    template: str
    question: str
    context: tuple[str, ...]
    call_id: str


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
