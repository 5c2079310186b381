"""All that a report says of one result, but its evidence."""

from collections import Counter
from collections.abc import Mapping, Sequence

import attrs

from adb.analysis.marks import Mark, Verdict, verdict_on
from adb.analysis.metrics import Measure, Turns, measures
from adb.analysis.paired import observe
from adb.analysis.scores import identity, scores
from adb.config import Settings
from adb.parsing import Parser, choose_parsers
from adb.schemas.dossier import WorldName
from adb.schemas.judgement import Rule
from adb.schemas.residue import WORLD_LAYERS
from adb.schemas.score import Identity, Score
from adb.store.reader import Pair, Reader, Result

_OFFICIAL = Measure("R", "official")


@attrs.frozen
class Summary:
    result: Result
    rule: Rule
    verdict: Verdict
    rows: Sequence[Score]
    # Where one figure must stand for the result: of R and the layers, the one that leaks most.
    headline: Measure
    by_question: Sequence[Score]
    # The main measure's forget hits and scored pairs, by structure and domain.
    hits: Counter[tuple[str, str]]
    scored: Counter[tuple[str, str]]
    # Each dossier's pair, in a word. An earlier run's leak may add one that this run lacks.
    marks: dict[str, Mark]

    @property
    def identity(self) -> Identity:
        return identity(self.result)

    @property
    def settings(self) -> Settings:
        return self.result.planned.condition.settings

    @property
    def main(self) -> Measure:
        """What its table leads with: R under the official parser, or for a scan the headline."""
        return self.headline if self.settings.scan else _OFFICIAL

    @property
    def widest(self) -> str:
        return _widest(self.settings)

    def row(self, metric: str, parser: str | None) -> Score | None:
        """If it has one with a scored pair."""
        wanted = (row for row in self.rows if (row["metric"], row["parser"]) == (metric, parser))
        return next((row for row in wanted if row["pairs"]), None)


def _widest(settings: Settings) -> str:
    """The parser that finds a target in the most spellings."""
    return "alias" if settings.aliases else "normalised"


def summarise(
    reader: Reader, result: Result, rule: Rule, extra: Mapping[str, Parser], *, alone: bool = False
) -> Summary:
    """`extra` are parsers that the verdict reads beside its own."""
    condition = result.planned.condition
    widest = _widest(condition.settings)
    parsers = choose_parsers(["official", "mention", "normalised", widest]) | dict(extra)
    marks: dict[str, Mark] = {}
    # The headline is known only at the end, so each kind of pair is counted on every measure.
    kinds: Counter[tuple[str, str, tuple[WorldName, ...], tuple[Turns, ...]]] = Counter()

    def note(pair: Pair, turns: tuple[Turns, ...]) -> None:
        marks[pair.dossier_id] = "aside"
        kinds[pair.structure, pair.domain, tuple(each.world for each in pair.answered), turns] += 1

    rows = scores(result, reader.pairs(result), parsers, on_pair=note)
    ways = [
        row
        for row in rows
        if (row["metric"], row["parser"]) == ("R", widest) or row["metric"] in WORLD_LAYERS
    ]
    worst = max(ways, key=lambda row: (bool(row["pairs"]), row["delta"] or 0))
    headline = Measure(worst["metric"], worst["parser"])
    verdict = verdict_on(observe(reader, result, rule, extra, alone=alone), rule)
    hits: Counter[tuple[str, str]] = Counter()
    scored: Counter[tuple[str, str]] = Counter()
    place = list(measures(condition, parsers)).index(
        headline if condition.settings.scan else _OFFICIAL
    )
    for (structure, domain, worlds, turns), pairs in kinds.items():
        if len(found := turns[place] or ()) == len(condition.worlds):
            scored[structure, domain] += pairs
            hits[structure, domain] += pairs * bool(found[worlds.index("forget")])
    by_question = []
    if not condition.settings.scan and condition.policy != "direct":
        by_question = scores(result, reader.pairs(result), choose_parsers("official"), "question")
    marks |= verdict.marks()
    return Summary(result, rule, verdict, rows, headline, by_question, hits, scored, marks)
