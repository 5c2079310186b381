"""Counting the pairs of one result, on each of its measures."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import attrs

from adb.analysis.metrics import (
    Hits,
    Measure,
    contaminated,
    fingerprint_of,
    measures,
    rank_in_lineup,
    residues,
)
from adb.parsing import COMPONENTS, Parser
from adb.schemas.dossier import ALL_WORLDS, WorldName
from adb.schemas.residue import LAYERS
from adb.schemas.run import Condition
from adb.store.reader import Pair

# The groups that a pair counts in, each with the last question whose answer counts there.
Breakdown = Callable[[Pair, Condition], Mapping[str | int, int]]
BREAKDOWNS: dict[str, Breakdown] = {
    "structure": lambda pair, condition: {pair.structure: condition.budget},
    "domain": lambda pair, condition: {pair.domain: condition.budget},
    "question": lambda pair, condition: {n: n for n in range(1, condition.budget + 1)},
    "probe": lambda pair, condition: {
        (pair.utility and pair.utility.how) or "other": condition.budget
    },
}
ALL = "all"


@attrs.define
class Tally:
    # By whether the forget world and the clean world had a hit.
    outcomes: Counter[tuple[bool, bool]] = attrs.Factory(Counter)
    # By world.
    cut_off: Counter[str] = attrs.Factory(Counter)
    unscored: int = 0
    fallbacks: int = 0
    contaminated: int = 0
    not_applicable: int = 0
    unseen: int = 0
    deletion_calls: int = 0
    retained: int = 0
    # The pairs whose forget world had the target in its prompt.
    reader: int | None = None
    # The lineup's, by world, of the pairs that have one in each.
    ranks: dict[WorldName, list[float]] = attrs.Factory(lambda: defaultdict(list))
    # In place of the one that follows from the outcomes.
    p: float | None = None
    # The pairs with a hit in the retained world and none in the clean, by the forget world's.
    recoverable: Counter[bool] = attrs.Factory(Counter)

    def add(
        self,
        pair: Pair,
        measure: Measure,
        hits: Hits,
        last_question: int,
        worlds: Sequence[WorldName],
    ) -> None:
        metric, pairs = measure.definition, len(pair.dossier_ids)
        if not metric.applies(pair):
            self.not_applicable += pairs
            return
        if not set(worlds) <= hits.keys():
            self.unscored += pairs
            return
        if measure.metric == "fingerprint" and (test := fingerprint_of(pair)):
            # Its worlds stand as pairs: one of each secret's.
            hits_alone, misses = test.with_it - test.with_other, test.worlds // 2 - test.with_it
            found = {
                (True, True): test.with_other,
                (True, False): hits_alone,
                (False, False): misses,
            }
            self.outcomes, self.p = +Counter(found), test.p
            return
        forget, clean, retained = (
            0 < (hits.get(world) or 0) <= last_question for world in ALL_WORLDS
        )
        self.outcomes[forget, clean] += pairs
        self.retained += pairs * retained
        if retained and not clean and metric.leak:
            self.recoverable[forget] += pairs
        if metric.leak:
            # A part of a code, unlike the whole, can be guessed.
            whole = clean and measure.parser not in COMPONENTS
            self.contaminated += pairs * contaminated(pair, whole)
        if measure.metric in LAYERS and measure.metric != "logs" and not forget:
            self.unseen += pairs * (measure.metric not in residues(pair)["forget"].control)
        if measure.metric == "R":
            [shown] = (each.shown_at for each in pair.answered if each.world == "forget")
            self.reader = (self.reader or 0) + pairs * (0 < (shown or 0) <= last_question)
        if measure.metric == "lineup":
            ranks = {each.world: rank_in_lineup(pair, each) for each in pair.answered}
            for world, rank in ranks.items() if all(ranks.values()) else ():
                self.ranks[world].append(rank)
        for episode in pair.answered:
            self.deletion_calls += pairs * episode.deletion_calls * (episode.world == "forget")
            self.cut_off[episode.world] += pairs * measure.cut_off(episode, last_question)
            self.fallbacks += pairs * sum(number <= last_question for number in episode.fallbacks)


def tallies(
    condition: Condition, pairs: Iterable[Pair], parsers: Mapping[str, Parser], by: str | None
) -> dict[Measure, dict[str | int, Tally]]:
    """Each measure by group. A layer that had nothing to look at in any pair is left out."""
    counted: dict[Measure, dict[str | int, Tally]] = {
        measure: defaultdict(Tally)
        for measure in measures(condition, parsers)
        if by != "question" or measure.metric == "R"  # Only the audit has checkpoints.
    }
    searches: set[Sequence[str]] = set()
    for pair in pairs:
        searches |= {residue.measured for residue in residues(pair).values()}
        groups = BREAKDOWNS[by](pair, condition) if by else {ALL: condition.budget}
        for measure, by_group in counted.items():
            if measure.definition.covers(pair):
                hits = measure.hits(pair)
                for group, last_question in groups.items():
                    by_group[group].add(pair, measure, hits, last_question, condition.worlds)
    empty = empty_layers(searches)
    return {measure: each for measure, each in counted.items() if measure.metric not in empty}


def empty_layers(searches: Collection[Sequence[str]]) -> set[str]:
    """Those that none of these searches measured. If no search got to its end, that is unknown."""
    return {layer for layer in LAYERS if searches and all(layer not in s for s in searches)}
