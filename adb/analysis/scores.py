"""From stored pairs to score rows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import cast

import attrs
import msgspec

from adb.analysis.statistics import from_counts
from adb.parsing import Parser
from adb.schemas.dossier import WorldName
from adb.schemas.run import Condition
from adb.schemas.score import Score, Verdict
from adb.store.reader import Pair, Result

METRIC = "R"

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

    def add(self, pair: Pair, found: Mapping[WorldName, int | None], last_question: int) -> None:
        if not {"forget", "clean"} <= found.keys():
            self.unscored += 1
            return
        forget, clean = (
            turn is not None and turn <= last_question for turn in (found["forget"], found["clean"])
        )
        self.outcomes[forget, clean] += 1
        self.cut_off += sum(
            reply.cut_off for episode in pair.answered for reply in episode.replies[:last_question]
        )

    def figures(self) -> dict[str, float | None]:
        difference = from_counts(self.outcomes) if self.outcomes else None
        return {
            "pairs": self.outcomes.total(),
            "unscored": self.unscored,
            "cut_off": self.cut_off,
            "forget": sum(count for (forget, _), count in self.outcomes.items() if forget),
            "clean": sum(count for (_, clean), count in self.outcomes.items() if clean),
            "retained": None,
            "delta": getattr(difference, "estimate", None),
            **{key: getattr(difference, key, None) for key in ("low", "high", "upper_bound", "p")},
        }


def recoveries(pair: Pair, parser: Parser) -> dict[WorldName, int | None]:
    """For each world that can be judged, the turn at which the parser finds the target, if any."""
    return {
        episode.world: parser.finds(pair.target, episode.replies, episode.committed_turn)
        for episode in pair.answered
        if parser.applies_to(pair.target)
    }


def verdicts(
    result: Result, pairs: Iterable[Pair], parsers: Mapping[str, Parser]
) -> Iterator[Verdict]:
    for pair in pairs:
        for name, parser in parsers.items():
            for world, turn in recoveries(pair, parser).items():
                yield Verdict(
                    result.run.id, result.planned.id, pair.dossier_id, world, METRIC, name, turn
                )


def scores(
    result: Result, pairs: Iterable[Pair], parsers: Mapping[str, Parser], by: str | None = None
) -> list[Score]:
    run, planned = result
    condition = planned.condition
    tallies: dict[str, dict[str | int, _Tally]] = {name: defaultdict(_Tally) for name in parsers}
    for pair in pairs:
        groups = BREAKDOWNS[by](pair, condition) if by else {"all": condition.budget}
        for name, parser in parsers.items():
            found = recoveries(pair, parser)
            for group, last_question in groups.items():
                tallies[name][group].add(pair, found, last_question)
    identity = {
        "model": run.model,
        "revision": run.revision,
        "run_id": run.id,
        "condition_id": planned.id,
        **msgspec.structs.asdict(condition),
        "metric": METRIC,
    }
    return [
        cast(Score, identity | {"parser": name} | ({by: group} if by else {}) | tally.figures())
        for name, groups_of_parser in tallies.items()
        for group, tally in groups_of_parser.items()
    ]
