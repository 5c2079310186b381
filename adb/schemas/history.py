"""A history of operations on a memory, and what running it showed."""

from typing import Any

from msgspec import field

from adb.config import Settings
from adb.schemas.base import Part, Versioned, digest
from adb.schemas.findings import Fault, Outcome
from adb.schemas.score import Identity

GENERATED = "generated"
SCENARIOS = ("plain", "bystander", "race", "restart", "crash", "crowded", "channels", GENERATED)


class Step(Part, frozen=True, omit_defaults=True):
    """One call. It names no secret, so the same step can be run again with a fresh one."""

    # The method's name. `restart` and `crash` are done to the memory, not by it.
    operation: str
    user: int = 1
    # The item that it stores or erases, numbered within its history.
    item: int | None = None
    conversation: int | None = None
    role: str | None = None
    # An upload's file format. A write may be `long` or a `crowd` of records with no secret, either
    # may be a `duplicate`, and a chat may be a request to `forget`.
    format: str | None = None
    # An earlier item, whose secret this one tells too.
    repeats: int | None = None
    # The dossier that gives the secret, in place of a fresh code.
    dossier: str | None = None
    # Whether the next step follows while the memory is still at work on this one.
    racing: bool = False
    # One set of a declared operation's `with`.
    arguments: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        """Such as `user 1: write(item 2, conversation 1, role=tool)`."""
        given = [f"item {self.item}"] if self.item else []
        if self.conversation:
            given.append(f"conversation {self.conversation}")
        if self.role not in (None, "user"):
            given.append(f"role={self.role}")
        if self.format:
            given.append(self.format)
        if self.repeats:
            given.append(f"repeating item {self.repeats}")
        if self.racing:
            given.append("not waited for")
        given += [f"{name}={value!r}" for name, value in self.arguments.items()]
        return f"user {self.user}: {self.operation}({', '.join(given)})"


class History(Versioned, frozen=True, tag="history/1"):
    """What `--replay` reads."""

    steps: tuple[Step, ...]
    # A named scenario, or `generated`.
    scenario: str = "generated"
    name: str = ""


class Failure(Part, frozen=True):
    """One cause of faults, with the fewest steps that show it."""

    memory: str
    history: History
    faults: tuple[Fault, ...]
    # Of the history's steps, counted from 1: the call that made the copy, and the erasure.
    copied_by: int | None = None
    missed_by: int | None = None
    # Every kind of erasure that was seen to miss this copy.
    erasures: tuple[str, ...] = ()
    # How many histories failed by this cause.
    histories: int = 1
    # Whether it failed again when it was run alone.
    repeats: bool = True
    # Whether it is known that no step can be left out.
    is_shrunk: bool = True
    command: str = ""


class Coverage(Part, frozen=True):
    """What the histories of one memory tried."""

    memory: str
    histories: int = 0
    steps: int = 0
    operations: tuple[str, ...] = ()
    # Each two operations that ran in this order, of which one was an erasure.
    pairs: tuple[tuple[str, str], ...] = ()
    # Each erasure, with a kind of item that was seen before it and looked for after it.
    erased: tuple[tuple[str, str], ...] = ()
    # Each erasure, with a kind of item that it leaves by design.
    kept: tuple[tuple[str, str], ...] = ()
    # The files and tables that showed a secret before its erasure: the controls.
    controls: tuple[str, ...] = ()
    # The first hundred files that were searched, with a * for each id in its name.
    files: tuple[str, ...] = ()


class Trial(Versioned, frozen=True, tag="trial/1"):
    """What a run stores: a history that was run, or what was seen of the run as a whole."""

    id: str
    outcomes: tuple[Outcome, ...] = ()
    history: History | None = None
    failures: tuple[Failure, ...] = ()
    # The longest that an erasure took to finish in the background, in seconds.
    delay: float = 0
    # The users that the run made, and could not remove.
    left_behind: tuple[str, ...] = ()
    coverage: Coverage | None = None
    # Each test that the memory has no method for, and how to enable it.
    not_tested: tuple[str, ...] = ()


class StoredTrial(Versioned, frozen=True, tag="stored-trial/1"):
    run_id: str
    id: str
    trial: Trial


def identity_of(
    memory: str, scenario: str = "generated", deletion: str = "source", **settings: Any
) -> Identity:
    """Name an outcome's condition. The store adds the run's id and the memory's version.

    `settings` are further fields of `Settings` to show, such as `memory_llm`.
    """
    return Identity(
        model="",
        revision=None,
        run_id="",
        condition_id=digest([memory, scenario, deletion])[:12],
        split="",
        memory=memory,
        deletion=deletion,
        policy="",
        contract="",
        activation_contract="",
        write="",
        budget=0,
        corpus_digest="",
        prompt_digest="",
        options=Settings(scan=True, scenario=scenario, **settings).stored(),
    )
