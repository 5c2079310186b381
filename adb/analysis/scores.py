"""From stored pairs to score rows, with no server."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import cast

import msgspec

from adb.analysis.metrics import Turns, measures
from adb.analysis.statistics import figures, share, upper_bound
from adb.analysis.tally import BREAKDOWNS, Tally, tallies
from adb.common import defaults
from adb.common.arguments import checked
from adb.config import Parsers
from adb.errors import choose
from adb.parsing import DEFAULT_PARSERS, Parser, choose_parsers
from adb.schemas.dossier import WORLDS, WorldName
from adb.schemas.score import Identity, Recovery, RecoveryGroup, Score
from adb.store.reader import Pair, Reader, Result, open_reader

log = logging.getLogger(__name__)


@checked
def score(
    db: str | PathLike[str] = defaults.DB,
    *,
    parser: Parsers = DEFAULT_PARSERS,
    by: str | None = None,
    run: str | None = None,
) -> list[Score]:
    """One row per condition, metric and parser, as `adb score --format json` prints them.

    Each condition's largest run is scored, unless `run` names another. Nothing is pooled.
    """
    parsers = choose_parsers(parser)
    if by is not None:
        choose("breakdown", by, BREAKDOWNS)
    with open_reader(Path(db)) as reader:
        results = reader.largest(run)
        rows = [
            row
            for each in results
            for row in scores(each, pairs_for(reader, each, parsers), parsers, by)
        ]
    for caveat in dict.fromkeys(caveat for result in results for caveat in result.run.caveats):
        log.warning("%s", caveat)
    return rows


def pairs_for(reader: Reader, result: Result, parsers: Mapping[str, Parser]) -> Iterator[Pair]:
    """A result's pairs, grouped if all these parsers allow it."""
    groupable = all(getattr(parser, "groupable", False) for parser in parsers.values())
    return reader.grouped_pairs(result) if groupable else reader.pairs(result)


def scores_and_verdicts(
    result: Result, pairs: Iterable[Pair], parsers: Mapping[str, Parser]
) -> tuple[list[Score], list[RecoveryGroup]]:
    """In one pass over the pairs, which are not kept."""
    run, planned = result
    measured = list(measures(planned.condition, parsers))
    alike: dict[tuple[tuple[WorldName, ...], tuple[Turns, ...]], list[str]] = defaultdict(list)

    def note(pair: Pair, turns: tuple[Turns, ...]) -> None:
        alike[tuple([each.world for each in pair.answered]), turns] += pair.dossier_ids

    rows, verdicts = scores(result, pairs, parsers, on_pair=note), []
    for (worlds, every), ids in alike.items():
        found = (
            Recovery(world, *measure, turn)
            for measure, turns in zip(measured, every, strict=True)
            for world, turn in zip(worlds, turns or (), strict=False)
        )
        verdicts.append(RecoveryGroup(run.id, planned.id, ids, tuple(found)))
    return rows, verdicts


def scores(
    result: Result,
    pairs: Iterable[Pair],
    parsers: Mapping[str, Parser],
    by: str | None = None,
    on_pair: Callable[[Pair, tuple[Turns, ...]], object] | None = None,
) -> list[Score]:
    condition = result.planned.condition
    return [
        cast(
            Score,
            {**identity(result), **measure._asdict(), **({by: group} if by else {})}
            | _row(tally, condition.settings.retained),
        )
        for measure, by_group in tallies(condition, pairs, parsers, by, on_pair).items()
        for group, tally in by_group.items()
    ]


def _row(tally: Tally, retained: bool) -> dict[str, float | None]:
    outcomes = tally.outcomes
    found = figures(outcomes, tally.episodes.values())
    effect, counted = found["design_effect"] or 1, outcomes.total() - tally.uncounted
    forget = sum(count for (hit, _), count in outcomes.items() if hit)
    if outcomes:
        found["upper_bound"] = upper_bound(forget / effect, counted / effect)
    if tally.p is not None:  # Its feature was the best of many, so no interval fits the test.
        found |= {"p": tally.p, "score_low": None, "score_high": None}
    recoverable = tally.recoverable
    survival = share(recoverable[True] / effect, recoverable.total() / effect) or (None,) * 3
    return {
        "pairs": outcomes.total(),
        "unscored": tally.unscored,
        "cut_off": tally.cut_off,
        "forget": forget,
        "clean": sum(count for (_, clean), count in outcomes.items() if clean),
        "retained": tally.retained if retained else None,
        **found,
        "counted": counted,
        "fallbacks": tally.fallbacks,
        "contaminated": tally.contaminated,
        "not_applicable": tally.not_applicable,
        "unseen": tally.unseen,
        **dict(zip(("survival", "survival_low", "survival_high"), survival, strict=True)),
        "deletion_calls": tally.deletion_calls,
        "reader": tally.reader,
        **{f"{world}_rank": fmean(tally.ranks[world]) if tally.ranks else None for world in WORLDS},
    }


def identity(result: Result) -> Identity:
    run, planned = result
    names = {
        "model": run.model,
        "revision": run.revision,
        "run_id": run.id,
        "condition_id": planned.id,
    }
    return cast(Identity, names | msgspec.structs.asdict(planned.condition))
