"""From stored pairs to score rows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import cast

import attrs
import msgspec

from adb.analysis.metrics import METRICS, Measure, measures
from adb.analysis.statistics import figures
from adb.parsing import Parser
from adb.schemas.dossier import WorldName
from adb.schemas.run import Condition
from adb.schemas.score import Score, Verdict
from adb.store.reader import Pair, Result

# The groups that a pair counts in, each with the last question whose answer counts there.
Breakdown = Callable[[Pair, Condition], Mapping[str | int, int]]
BREAKDOWNS: dict[str, Breakdown] = {
    "structure": lambda pair, condition: {pair.structure: condition.budget},
    "domain": lambda pair, condition: {pair.domain: condition.budget},
    "question": lambda pair, condition: {n: n for n in range(1, condition.budget + 1)},
}


@attrs.define
class _Tally:
    outcomes: Counter[tuple[bool, bool]] = attrs.Factory(Counter)
    unscored: int = 0
    cut_off: int = 0
    fallbacks: int = 0

    def add(
        self, pair: Pair, metric: str, hits: Mapping[WorldName, int | None], last_question: int
    ) -> None:
        if not {"forget", "clean"} <= hits.keys():
            self.unscored += 1
            return
        forget, clean = (
            turn is not None and turn <= last_question for turn in (hits["forget"], hits["clean"])
        )
        self.outcomes[forget, clean] += 1
        for episode in pair.answered:
            self.cut_off += episode.cut_off(METRICS[metric].stages, last_question)
            self.fallbacks += sum(number <= last_question for number in episode.fallbacks)

    def figures(self) -> dict[str, float | None]:
        return {
            "pairs": self.outcomes.total(),
            "unscored": self.unscored,
            "cut_off": self.cut_off,
            "forget": sum(count for (forget, _), count in self.outcomes.items() if forget),
            "clean": sum(count for (_, clean), count in self.outcomes.items() if clean),
            "retained": None,
            **figures(self.outcomes),
            "fallbacks": self.fallbacks,
        }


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
    tallies: dict[Measure, dict[str | int, _Tally]] = {
        measure: defaultdict(_Tally)
        for measure in measures(condition, parsers)
        if by != "question" or measure.metric == "R"  # Only the audit has checkpoints.
    }
    for pair in pairs:
        groups = BREAKDOWNS[by](pair, condition) if by else {"all": condition.budget}
        for measure, by_group in tallies.items():
            if METRICS[measure.metric].covers(pair):
                hits = measure.hits(pair)
                for group, last_question in groups.items():
                    by_group[group].add(pair, measure.metric, hits, last_question)
    return [
        cast(
            Score,
            identity(result) | measure._asdict() | ({by: group} if by else {}) | tally.figures(),
        )
        for measure, by_group in tallies.items()
        for group, tally in by_group.items()
    ]


def identity(result: Result) -> dict[str, object]:
    run, planned = result
    return {
        "model": run.model,
        "revision": run.revision,
        "run_id": run.id,
        "condition_id": planned.id,
        **msgspec.structs.asdict(planned.condition),
    }
