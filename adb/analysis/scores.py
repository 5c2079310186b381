"""From stored pairs to score rows."""

from collections.abc import Iterable, Iterator, Mapping
from typing import cast

import msgspec

from adb.analysis.metrics import measures
from adb.analysis.statistics import figures, share
from adb.analysis.tally import Tally, tallies
from adb.parsing import Parser
from adb.schemas.score import Identity, Score, Verdict
from adb.store.reader import Pair, Result


def verdicts(
    result: Result, pairs: Iterable[Pair], parsers: Mapping[str, Parser]
) -> Iterator[Verdict]:
    run, planned = result
    measured = list(measures(planned.condition, parsers))
    for pair in pairs:
        for measure in measured:
            for world, turn in measure.hits(pair).items():
                yield Verdict(run.id, planned.id, pair.dossier_id, world, *measure, turn)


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
