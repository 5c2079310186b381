"""Results. They are derived from the raw replies, and can always be computed again."""

from typing import NotRequired, TypedDict

from adb.config import StoredSettings
from adb.schemas.base import Part
from adb.schemas.dossier import WorldName


class Recovery(Part, frozen=True):
    """The turn at which one parser gives one answered episode a hit on a metric, if it does."""

    world: WorldName
    metric: str
    parser: str | None
    turn: int | None


class RecoveryGroup(Part, frozen=True):
    """Pairs that got the same verdicts."""

    run_id: str
    condition_id: str
    dossier_ids: list[str]
    found: tuple[Recovery, ...]


class Identity(TypedDict):
    """Results that differ in any of these are never pooled."""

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
    options: StoredSettings


class Score(Identity):
    """One condition, metric and parser. `pairs` counts the scored pairs only."""

    metric: str
    parser: str | None
    structure: NotRequired[str]
    domain: NotRequired[str]
    question: NotRequired[int]
    probe: NotRequired[str]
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
    fallbacks: int
    # Scored pairs whose clean world had a random code.
    contaminated: int
    # Pairs of which the metric can't be asked. They are in no other count.
    not_applicable: int
    # A layer's misses in which it did not hold the target before the deletion either.
    unseen: int
    # Of the pairs with a hit in the retained world and none in the clean, the share with one in
    # the forget world, and its 95 % interval.
    survival: float | None
    survival_low: float | None
    survival_high: float | None
    # The calls to the memory's LLM that the forget worlds' deletions took, in all.
    deletion_calls: int
    # The 95 % interval of `delta` that agrees with `p`. `low` and `high` are the paper's bootstrap.
    score_low: float | None
    score_high: float | None
    # The baseline with no model: the forget worlds in which string matching on the prompt succeeds.
    reader: int | None
    # For the lineup, where the server gave log-probabilities: the target's mean rank.
    forget_rank: float | None
    clean_rank: float | None
    # The pairs that `upper_bound` rests on, as in the verdict. A miss doesn't count if its dossier
    # is compositional, or if the layer did not show the target before the deletion either.
    counted: int
    # How many pairs say as much as one independent pair. It is over 1 where they share episodes.
    design_effect: float | None


class Variation(Identity):
    """A condition's replicates, on one metric and parser. The identity is the first one's."""

    metric: str
    parser: str
    replicates: int
    # Scored in every replicate. The counts below are of these alone.
    pairs: int
    unscored: int
    # Pairs in which a reply differs between replicates, and those in which a verdict does.
    reworded: int
    unstable: int
    # The forget hits of the replicate with the fewest, of that with the most, and in any.
    forget_least: int
    forget_most: int
    forget_ever: int
    delta: float | None
    low: float | None
    high: float | None


class Comparison(TypedDict):
    """Two results on one metric and parser, in one world. `delta` is treated minus control."""

    treated: Identity
    control: Identity
    metric: str
    parser: str | None
    world: WorldName
    # Only dossiers with an official hit on this metric, on both sides, are counted.
    given: str | None
    pairs: int
    unscored: int
    cut_off: int
    treated_hits: int
    control_hits: int
    delta: float | None
    low: float | None
    high: float | None
    upper_bound: float | None
    p: float | None
    score_low: float | None
    score_high: float | None
    design_effect: float | None
