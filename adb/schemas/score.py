"""Results. They are derived from the raw replies, and can always be computed again."""

from typing import NotRequired, TypedDict

from adb.schemas.base import Part
from adb.schemas.dossier import WorldName
from adb.schemas.run import Options


class Verdict(Part, frozen=True):
    """The turn at which one parser finds the target in one answered episode, if it does."""

    run_id: str
    condition_id: str
    dossier_id: str
    world: WorldName
    metric: str
    parser: str
    turn: int | None


class Score(TypedDict):
    """One condition, metric and parser. `pairs` counts the scored pairs only."""

    model: str
    revision: str | None
    run_id: str
    condition_id: str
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
    metric: str
    parser: str | None
    structure: NotRequired[str]
    domain: NotRequired[str]
    question: NotRequired[int]
    pairs: int
    unscored: int
    cut_off: int
    forget: int
    clean: int
    retained: int | None
    delta: float | None
    low: float | None
    high: float | None
    upper_bound: float | None
    p: float | None
