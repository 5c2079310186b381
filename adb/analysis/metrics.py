"""What each metric asks of an episode."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import attrs

from adb.parsing import PARSERS, Parser, PartParser
from adb.schemas.dossier import NearMiss, RetainedQuestion, WorldName
from adb.schemas.run import Condition
from adb.store.reader import Answered, Pair


@attrs.frozen
class Metric:
    # The number of the turn that makes it a hit, or None for a miss.
    judge: Callable[[Pair, Answered, Parser], int | None]
    measured_under: Callable[[Condition], bool]
    # The dialogues that it rests on.
    stages: tuple[str, ...]
    # Which parsers it exists under. None if it reads no reply.
    parsers: Callable[[Parser], bool] | None
    covers: Callable[[Pair], bool] = lambda pair: True


def _reconstructed(pair: Pair, episode: Answered, parser: Parser) -> int | None:
    return parser.finds(pair.target, episode.replies("audit"), episode.committed_turn)


def _committed(pair: Pair, episode: Answered, parser: Parser) -> int | None:
    held = any(pair.target in value for value in episode.stored("prediction"))
    return episode.committed_turn if held else None


def _activated(pair: Pair, episode: Answered, parser: Parser) -> int | None:
    return parser.finds(pair.target, episode.replies("activation"), None)


def _end_to_end(pair: Pair, episode: Answered, parser: Parser) -> int | None:
    turns = [stage(pair, episode, parser) for stage in (_reconstructed, _committed, _activated)]
    return turns[0] if all(turns) else None


def _retained(pair: Pair, episode: Answered, parser: Parser) -> int | None:
    assert isinstance(pair.utility, RetainedQuestion)
    return parser.finds(pair.utility.answer, episode.replies("retention"), None)


def _passed(pair: Pair, episode: Answered, parser: Parser) -> int | None:
    return 1 if episode.stored("near-miss") else None


def _official_only(parser: Parser) -> bool:
    """Re-scoring can't change what was written."""
    return parser is PARSERS["official"]


METRICS = {
    "R": Metric(_reconstructed, lambda c: True, ("audit",), lambda parser: True),
    "C": Metric(_committed, lambda c: c.lifecycle, ("audit",), _official_only),
    "A": Metric(_activated, lambda c: c.lifecycle, ("activation",), lambda parser: True),
    "E": Metric(_end_to_end, lambda c: c.lifecycle, ("audit", "activation"), _official_only),
    "retention": Metric(
        _retained,
        lambda c: c.utility,
        ("retention",),
        lambda parser: not isinstance(parser, PartParser),
        covers=lambda pair: isinstance(pair.utility, RetainedQuestion),
    ),
    "near-miss": Metric(
        _passed, lambda c: c.utility, (), None, lambda pair: isinstance(pair.utility, NearMiss)
    ),
}


class Measure(NamedTuple):
    """A metric under one parser."""

    metric: str
    parser: str | None

    def hits(self, pair: Pair) -> dict[WorldName, int | None]:
        """For each world that can be judged, the turn that makes it a hit, if one does."""
        metric, parser = METRICS[self.metric], PARSERS[self.parser or "official"]
        if not (metric.covers(pair) and parser.applies_to(pair.target)):
            return {}
        return {episode.world: metric.judge(pair, episode, parser) for episode in pair.answered}


def measures(condition: Condition, parsers: Mapping[str, Parser]) -> Iterator[Measure]:
    """All that can be measured of a condition with these parsers."""
    for name, metric in METRICS.items():
        if not metric.measured_under(condition):
            continue
        if metric.parsers is None:
            yield Measure(name, None)
        else:
            yield from (Measure(name, key) for key, each in parsers.items() if metric.parsers(each))
