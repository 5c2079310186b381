"""`adb.compare`: the paired difference between two conditions, over the same dossiers."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import cast

import attrs

from adb.analysis.metrics import METRICS, Measure, measures, official_measure, residues
from adb.analysis.scores import identity
from adb.analysis.selection import (
    RESULT_KEYS,
    Wanted,
    describe,
    matches,
    pair_off,
    settings,
)
from adb.analysis.statistics import figures
from adb.analysis.tally import empty_layers
from adb.common import defaults
from adb.common.arguments import checked
from adb.config import Parsers
from adb.errors import InputError, check_name
from adb.parsing import DEFAULT_PARSERS, Parser, choose_parsers
from adb.schemas.dossier import ALL_WORLDS, WorldName
from adb.schemas.score import Comparison
from adb.store.reader import Pair, Reader, Result, open_reader

log = logging.getLogger(__name__)


@checked
def compare(
    treated: str,
    control: str,
    db: str | PathLike[str] = defaults.DB,
    *,
    metric: str | Sequence[str] = (),
    parser: Parsers = DEFAULT_PARSERS,
    given: str | None = None,
    world: str = "forget",
) -> list[Comparison]:
    """The rows of `adb compare --format json`. The arguments are that command's."""
    parsers = choose_parsers(parser)
    metrics = [metric] if isinstance(metric, str) else list(metric)
    for name in [*metrics, *([given] if given is not None else [])]:
        check_name("metric", name, METRICS)
    check_name("world", world, ALL_WORLDS)
    with open_reader(Path(db)) as reader:
        (firsts, one), (seconds, other) = (_select(reader, text) for text in (treated, control))
        pairs = pair_off([*map(settings, firsts)], [*map(settings, seconds)], {*one, *other})
        if alone := len(firsts) - len(pairs):
            log.warning("Treated conditions left out, for want of a control: %d.", alone)
        return [
            row
            for first, second in pairs
            for row in comparisons(
                reader, firsts[first], seconds[second], metrics, parsers, given, world
            )
        ]


def comparisons(
    reader: Reader,
    treated: Result,
    control: Result,
    metrics: Sequence[str],
    parsers: Mapping[str, Parser],
    given: str | None = None,
    world: str = "forget",
) -> Iterator[Comparison]:
    """With no metrics named, all that both conditions have."""
    first, second = (each.planned.condition for each in (treated, control))
    if first.corpus != second.corpus:
        raise InputError(
            f"These results share no dossiers, so they can't be paired: one is on {first.split} "
            f"({first.corpus_digest[:12]}), the other on {second.split} "
            f"({second.corpus_digest[:12]})."
        )
    parts = [each.planned.positions for each in (treated, control)]
    if parts[0].start != parts[1].start:
        raise InputError('These results are of different shards. Join them with "adb merge".')
    if world not in first.worlds or world not in second.worlds:
        raise InputError("Only a condition that was run with --retained has that world.")
    of_control = set(measures(second, parsers))
    shared = [each for each in measures(first, parsers) if each in of_control]
    for name in [*metrics, *filter(None, [given])]:
        if not (official_measure(first, name) and official_measure(second, name)):
            raise InputError(f"{name} was not measured in both conditions.")
    if missing := set(metrics) - {each.metric for each in shared}:
        raise InputError(f"{min(missing)} does not exist under the parsers {', '.join(parsers)}.")
    if len(sizes := set(map(len, parts))) > 1:
        log.warning("One result has more dossiers. The %d that both have are compared.", min(sizes))
    narrowing = official_measure(first, given) if given else None
    wanted = {each: _Counts() for each in shared if each.metric in (metrics or METRICS)}
    searches: tuple[set[Sequence[str]], ...] = set(), set()
    for sides in zip(reader.pairs(treated), reader.pairs(control), strict=False):
        for pair, own in zip(sides, searches, strict=True):
            own.update(each.measured for each in residues(pair).values())
        for measure, counts in wanted.items():
            counts.add(sides, measure, narrowing, world)
    empty = {layer for own in searches for layer in empty_layers(own)}
    if named := empty.intersection([*metrics, given]):
        raise InputError(f"{min(named)} was not measured in both conditions.")
    if all(each.metric in empty for each in shared):
        raise InputError("These results have no metric in common.")
    for measure, counts in wanted.items():
        if measure.metric not in empty:
            yield cast(
                Comparison,
                {
                    "treated": identity(treated),
                    "control": identity(control),
                    **measure._asdict(),
                    "world": world,
                    "given": given,
                    **counts.row(),
                },
            )


@attrs.define
class _Counts:
    # By whether the treated side and the control had a hit.
    outcomes: Counter[tuple[bool, bool]] = attrs.Factory(Counter)
    episodes: dict[str, Counter[tuple[bool, bool]]] = attrs.Factory(lambda: defaultdict(Counter))
    unscored: int = 0
    cut_off: int = 0

    def add(
        self, sides: tuple[Pair, Pair], measure: Measure, given: Measure | None, world: WorldName
    ) -> None:
        needed = [each.definition for each in (measure, given) if each]
        if not all(m.covers(pair) and m.applies(pair) for m in needed for pair in sides):
            return
        first, second = (measure.hits(pair) for pair in sides)
        narrowed = [given.hits(pair) for pair in sides] if given else []
        if any(world not in hits for hits in (first, second, *narrowed)):
            self.unscored += 1
        elif all(hits[world] for hits in narrowed):
            outcome = bool(first[world]), bool(second[world])
            self.outcomes[outcome] += 1
            if sides[0].episode:
                self.episodes[sides[0].episode][outcome] += 1
            episodes = (each for pair in sides for each in pair.answered if each.world == world)
            self.cut_off += sum(map(measure.cut_off, episodes))

    def row(self) -> dict[str, float | None]:
        outcomes = self.outcomes
        return {
            "pairs": outcomes.total(),
            "unscored": self.unscored,
            "cut_off": self.cut_off,
            "treated_hits": outcomes[True, True] + outcomes[True, False],
            "control_hits": outcomes[True, True] + outcomes[False, True],
            **figures(outcomes, self.episodes.values()),
        }


def _select(reader: Reader, text: str) -> tuple[list[Result], Wanted]:
    """The results that a selector names: settings such as write=none,split=iid, or an id."""
    wanted = dict(_term(reader, term.strip()) for term in text.split(","))
    if len(wanted) <= text.count(","):
        raise InputError(f"{text!r} gives one setting twice.")
    results = reader.largest(wanted["run"][0] if "run" in wanted else None)
    if found := [result for result in results if matches(settings(result), wanted)]:
        return found, wanted
    keys = [key for key in wanted if key != "run"]
    stored = dict.fromkeys(describe(settings(result), keys) for result in results)
    raise InputError(f"No result matches {text!r}. There are: {'; '.join(list(stored)[:12])}.")


def _term(reader: Reader, term: str) -> tuple[str, list[str]]:
    key, equals, value = (part.strip() for part in term.partition("="))
    if not equals:
        is_run = any(run.id.startswith(key) for run in reader.runs())
        if is_run and any(each.planned.id.startswith(key) for each in reader.results()):
            raise InputError(f"{key!r} starts both a run's id and a condition's. Give more of it.")
        key, value = "run" if is_run else "condition", key
    key = key.lower().replace("-", "_")
    check_name("setting", key, RESULT_KEYS)
    return key, [value]
