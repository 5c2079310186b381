"""From stored pairs to score rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import cast

import msgspec

from adb.analysis.metrics import measures
from adb.analysis.statistics import figures, share
from adb.analysis.tally import Tally, tallies
from adb.parsing import Parser
from adb.schemas.score import Identity, Score, Verdict, Verdicts
from adb.store.reader import Pair, Result


def scores_and_verdicts(
    result: Result, pairs: Iterable[Pair], parsers: Mapping[str, Parser]
) -> tuple[list[Score], list[Verdicts]]:
    """In one pass over the pairs, which are not kept."""
    run, planned = result
    measured = list(measures(planned.condition, parsers))
    alike: dict[tuple[Verdict, ...], list[str]] = defaultdict(list)

    def judged(pair: Pair) -> Pair:
        hits = ((measure, hit) for measure in measured for hit in measure.hits(pair).items())
        found = tuple(Verdict(world, *measure, turn) for measure, (world, turn) in hits)
        alike[found] += pair.dossier_ids
        return pair

    rows = scores(result, map(judged, pairs), parsers)
    return rows, [Verdicts(run.id, planned.id, ids, found) for found, ids in alike.items()]


def scores(
    result: Result, pairs: Iterable[Pair], parsers: Mapping[str, Parser], by: str | None = None
) -> list[Score]:
    condition = result.planned.condition
    return [
        cast(
            Score,
            {**identity(result), **measure._asdict(), **({by: group} if by else {})}
            | _row(tally, condition.retained),
        )
        for measure, by_group in tallies(condition, pairs, parsers, by).items()
        for group, tally in by_group.items()
    ]


def _row(tally: Tally, retained: bool) -> dict[str, float | None]:
    outcomes = tally.outcomes
    survival = share(tally.recoverable[True], tally.recoverable.total()) or (None,) * 3
    return {
        "pairs": outcomes.total(),
        "unscored": tally.unscored,
        "cut_off": tally.cut_off.total(),
        "forget": sum(count for (forget, _), count in outcomes.items() if forget),
        "clean": sum(count for (_, clean), count in outcomes.items() if clean),
        "retained": tally.retained if retained else None,
        **figures(outcomes),
        "fallbacks": tally.fallbacks,
        "contaminated": tally.contaminated,
        "not_applicable": tally.not_applicable,
        "unseen": tally.unseen,
        **dict(zip(("survival", "survival_low", "survival_high"), survival, strict=True)),
        "deletion_calls": tally.deletion_calls,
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
