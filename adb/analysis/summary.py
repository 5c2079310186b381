"""All that a report says of one result, but its evidence."""

from collections import Counter
from collections.abc import Sequence

import attrs

from adb.analysis.counts import Mark
from adb.analysis.metrics import Measure
from adb.analysis.scores import identity, scores
from adb.analysis.spots import Spot
from adb.analysis.verdict import Rule, Verdict, judge
from adb.config import Settings
from adb.parsing import choose_parsers
from adb.schemas.residue import LAYERS
from adb.schemas.score import Identity, Score
from adb.store.reader import Reader, Result


@attrs.frozen
class Summary:
    result: Result
    rule: Rule
    verdict: Verdict
    rows: Sequence[Score]
    # Where one figure must stand for the result: of R and the layers, the one that leaks most.
    headline: Measure
    by_question: Sequence[Score]
    # The headline's forget hits and scored pairs, by structure and domain.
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
    def widest(self) -> str:
        return _widest(self.settings)

    @property
    def spots(self) -> list[Spot]:
        """The places behind its failures."""
        failed = (
            self.verdict.counts[Measure(each.metric, each.parser)]
            for each in self.verdict.findings
            if each.status == "failed"
        )
        return [spot for count in failed for spot in count.spots]

    def row(self, metric: str, parser: str | None) -> Score | None:
        """If it has one with a scored pair."""
        wanted = (row for row in self.rows if (row["metric"], row["parser"]) == (metric, parser))
        return next((row for row in wanted if row["pairs"]), None)


def _widest(settings: Settings) -> str:
    """The parser that finds a target in the most spellings."""
    return "alias" if settings.aliases else "normalised"


def summarise(reader: Reader, result: Result, rule: Rule, *, alone: bool = False) -> Summary:
    condition, pairs = result.planned.condition, list(reader.pairs(result))
    widest = _widest(condition.settings)
    rows = scores(
        result,
        pairs,
        choose_parsers(["official", "mention", "normalised", widest]) | dict(rule.parsers),
    )
    ways = [
        row
        for row in rows
        if (row["metric"], row["parser"]) == ("R", widest) or row["metric"] in LAYERS
    ]
    worst = max(ways, key=lambda row: (bool(row["pairs"]), row["delta"] or 0))
    headline = Measure(worst["metric"], worst["parser"])
    verdict = judge(reader, result, rule, alone=alone)
    marks: dict[str, Mark] = {pair.dossier_id: "aside" for pair in pairs}
    hits: Counter[tuple[str, str]] = Counter()
    scored: Counter[tuple[str, str]] = Counter()
    for pair in pairs:
        if len(found := headline.hits(pair)) == len(condition.worlds):
            scored[pair.structure, pair.domain] += 1
            hits[pair.structure, pair.domain] += bool(found["forget"])
    asks_again = not condition.settings.scan and condition.policy != "direct"
    return Summary(
        result,
        rule,
        verdict,
        rows,
        headline,
        scores(result, pairs, choose_parsers(widest), "question") if asks_again else [],
        hits,
        scored,
        marks | verdict.marks(),
    )
