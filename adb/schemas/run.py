"""A run: one model under one or more conditions."""

from datetime import datetime

from adb.schemas.base import Part, Versioned

Options = dict[str, str | int | float | bool]


class Condition(Part, frozen=True):
    """Everything but the model that a result depends on."""

    split: str
    memory: str
    deletion: str
    policy: str
    contract: str
    activation_contract: str
    write: str
    budget: int
    corpus_digest: str
    prompt_digest: str
    options: Options


class Planned(Part, frozen=True):
    """A condition, run on the first `pairs` dossiers. Its id covers the model too."""

    id: str
    condition: Condition
    pairs: int


class Run(Versioned, frozen=True, tag="run/1"):
    """One audit command. The same command has the same `plan_digest`, and so can resume."""

    id: str
    plan_digest: str
    model: str
    revision: str | None
    server: str
    server_version: str | None
    adb_version: str
    started_at: datetime
    conditions: tuple[Planned, ...]
    caveats: tuple[str, ...] = ()
    finished: bool = False
