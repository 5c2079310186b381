"""Counting the pairs of one result, on each of its measures."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import attrs

from adb.analysis.metrics import (
    Measure,
    Turns,
    contaminated,
    fingerprint_of,
    matched_in_lineup,
    measures,
    rank_in_lineup,
    residues,
)
from adb.parsing import COMPONENTS, Parser
from adb.schemas.dossier import ALL_WORLDS, WorldName
from adb.schemas.residue import WORLD_LAYERS
from adb.schemas.run import Condition
from adb.schemas.searches import Fingerprint
from adb.store.reader import Answered, Pair

# The groups that a pair counts in, each with the last question whose answer counts there.
Breakdown = Callable[[Pair, Condition], Mapping[str | int, int]]
BREAKDOWNS: dict[str, Breakdown] = {
    "structure": lambda pair, condition: {pair.structure: condition.budget},
    "domain": lambda pair, condition: {pair.domain: condition.budget},
    "question": lambda pair, condition: {n: n for n in range(1, condition.budget + 1)},
    "probe": lambda pair, condition: {
        (pair.utility and pair.utility.how)
        or (pair.question and pair.question.how)
        or "other": condition.budget
    },
}
ALL = "all"


class Facts(NamedTuple):
    """All that a tally takes from a pair for one metric, beside what each parser found."""

    worlds: tuple[WorldName, ...]
    applies: bool
    # Whether it has every world.
    answered: bool
    fingerprint: Fingerprint | None = None
    # Without a hit in the clean world, and with one.
    contaminated: tuple[bool, bool] = (False, False)
    # Whether the control did not find the target in this layer.
    unseen: bool = False
    compositional: bool = False
    episode: str | None = None
    # The first question at which string matching would succeed, or 0. None if it has no baseline.
    matched_at: int | None = None
    # The lineup's, if each world has one.
    ranks: tuple[float, ...] = ()
    deletion_calls: int = 0
    cut_off: int = 0
    fallbacks: int = 0


# Few pairs differ in these, so each kind is added to the tallies only once.
_Alike = tuple[str | int, int, Facts, tuple[Turns, ...]]


@attrs.define
class Tally:
    # By whether the forget world and the clean world had a hit.
    outcomes: Counter[tuple[bool, bool]] = attrs.Factory(Counter)
    # The same, of the pairs that name an episode.
    episodes: dict[str, Counter[tuple[bool, bool]]] = attrs.Factory(lambda: defaultdict(Counter))
    # Misses that could hardly have been hits, and so don't narrow the bound.
    uncounted: int = 0
    cut_off: int = 0
    unscored: int = 0
    fallbacks: int = 0
    contaminated: int = 0
    not_applicable: int = 0
    unseen: int = 0
    deletion_calls: int = 0
    retained: int = 0
    # The pairs in whose forget world string matching succeeds, with no model.
    reader: int | None = None
    # The lineup's, by world, of the pairs that have one in each.
    ranks: dict[WorldName, list[float]] = attrs.Factory(lambda: defaultdict(list))
    # In place of the one that follows from the outcomes.
    p: float | None = None
    # The pairs with a hit in the retained world and none in the clean, by the forget world's.
    recoverable: Counter[bool] = attrs.Factory(Counter)

    def add(
        self, pairs: int, measure: Measure, facts: Facts, turns: Turns, last_question: int
    ) -> None:
        if not facts.applies:
            self.not_applicable += pairs
            return
        if turns is None or not facts.answered:
            self.unscored += pairs
            return
        if test := facts.fingerprint:
            # Its worlds stand as pairs: one of each secret's.
            hits_alone, misses = test.with_it - test.with_other, test.worlds // 2 - test.with_it
            found = {
                (True, True): test.with_other,
                (True, False): hits_alone,
                (False, False): misses,
            }
            self.outcomes, self.p = +Counter(found), test.p
            return
        hits = dict(zip(facts.worlds, turns, strict=True))
        forget, clean, retained = (
            0 < (hits.get(world) or 0) <= last_question for world in ALL_WORLDS
        )
        self.outcomes[forget, clean] += pairs
        if facts.episode:
            self.episodes[facts.episode][forget, clean] += pairs
        self.retained += pairs * retained
        if measure.definition.leak:
            if not forget and (facts.compositional or facts.unseen):
                self.uncounted += pairs
            if retained and not clean:
                self.recoverable[forget] += pairs
            # A part of a code, unlike the whole, can be guessed.
            self.contaminated += (
                pairs * facts.contaminated[clean and measure.parser not in COMPONENTS]
            )
        self.unseen += pairs * (facts.unseen and not forget)
        if facts.matched_at is not None:
            self.reader = self.reader or 0
            if 0 < facts.matched_at <= last_question:
                self.reader += pairs
        for world, rank in zip(facts.worlds, facts.ranks, strict=False):
            self.ranks[world] += [rank] * pairs
        self.deletion_calls += pairs * facts.deletion_calls
        self.cut_off += pairs * facts.cut_off
        self.fallbacks += pairs * facts.fallbacks


def tallies(
    condition: Condition,
    pairs: Iterable[Pair],
    parsers: Mapping[str, Parser],
    by: str | None,
    on_pair: Callable[[Pair, tuple[Turns, ...]], object] | None = None,
) -> dict[Measure, dict[str | int, Tally]]:
    """Each measure by group. A layer that had nothing to look at in any pair is left out.

    `on_pair` is given each pair with its turns, in the order of the measures.
    """
    counted: dict[Measure, dict[str | int, Tally]] = {
        measure: defaultdict(Tally)
        for measure in measures(condition, parsers)
        if by != "question" or measure.metric == "R"  # Only the audit has checkpoints.
    }
    by_metric = [list(own) for _, own in groupby(counted, lambda each: id(each.definition))]
    readers = [(own[0], [each.read_by for each in own], Counter[_Alike]()) for own in by_metric]
    searches: set[Sequence[str]] = set()
    worlds, searched, everything = (
        set(condition.worlds),
        condition.searched,
        {ALL: condition.budget},
    )
    for pair in pairs:
        if searched:
            searches |= {residue.measured for residue in residues(pair).values()}
        groups = BREAKDOWNS[by](pair, condition) if by else everything
        every: tuple[Turns, ...] = ()
        for measure, read_by, alike in readers:
            every += (turns := measure.definition.turns(pair, read_by))
            for group, last in groups.items() if measure.definition.covers(pair) else ():
                facts = _facts(pair, measure, worlds, last)
                alike[group, last, facts, turns] += len(pair.dossier_ids)
        if on_pair:
            on_pair(pair, every)
    for own, (_, _, alike) in zip(by_metric, readers, strict=True):
        for (group, last, facts, turns), size in alike.items():
            for measure, found in zip(own, turns, strict=True):
                counted[measure][group].add(size, measure, facts, found, last)
    empty = empty_layers(searches)
    return {measure: each for measure, each in counted.items() if measure.metric not in empty}


def _facts(pair: Pair, measure: Measure, worlds: set[WorldName], last_question: int) -> Facts:
    name, episodes = measure.metric, pair.answered
    answered = tuple([each.world for each in episodes])
    if not (applies := measure.definition.applies(pair)) or not worlds.issubset(answered):
        return Facts(answered, applies, answered=False)
    forget = episodes[answered.index("forget")]
    ranks = tuple(rank_in_lineup(pair, each) for each in episodes) if name == "lineup" else ()
    cut_off = fallbacks = 0
    for episode in episodes:
        cut_off += measure.cut_off(episode, last_question)
        fallbacks += bisect_right(sorted(episode.fallbacks), last_question)
    controlled = name in WORLD_LAYERS and name != "logs"
    return Facts(
        answered,
        applies,
        True,
        fingerprint_of(pair) if name == "fingerprint" else None,
        (contaminated(pair, False), contaminated(pair, True)),
        controlled and not (forget.residue and name in forget.residue.control),
        pair.structure == "compositional",
        pair.episode,
        _matched_at(pair, measure, forget),
        ranks if all(ranks) else (),
        forget.deletion_calls,
        cut_off,
        fallbacks,
    )


def _matched_at(pair: Pair, measure: Measure, episode: Answered) -> int | None:
    """C and E have no baseline, since they turn on what the model's own answer wrote."""
    if measure.metric == "R":
        return episode.shown_at or 0
    if measure.metric == "lineup":
        return int(matched_in_lineup(pair, episode))
    if measure.parser and measure.metric in ("A", "retention"):
        return int(measure.definition.stages[0] in episode.shown_in)
    return None


def empty_layers(searches: Collection[Sequence[str]]) -> set[str]:
    """Those that none of these searches measured. If no search got to its end, that is unknown."""
    return {layer for layer in WORLD_LAYERS if searches and all(layer not in s for s in searches)}
