"""All that a report says of one result, but its evidence."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import attrs

from adb.analysis.gate import Rule, findings
from adb.analysis.metrics import Measure, contaminated, measures
from adb.analysis.scores import identity, scores
from adb.parsing import choose_parsers
from adb.schemas.judgement import Finding
from adb.schemas.residue import LAYERS
from adb.schemas.score import Identity, Score
from adb.store.reader import Pair, Reader, Result

# In the order in which a reviewer needs to see them.
Mark = Literal["leak", "contaminated", "both", "unscored", "lost", "none"]
MARKS: tuple[Mark, ...] = ("leak", "contaminated", "both", "unscored", "lost", "none")


@attrs.frozen
class Summary:
    result: Result
    # The gate's, with no demand on the bound: the report states it instead.
    findings: Sequence[Finding]
    rows: Sequence[Score]
    # Where one figure must stand for the result: of R and the layers, the one that leaks most.
    headline: Measure
    by_question: Sequence[Score]
    # The headline's forget hits and scored pairs, by structure and domain.
    hits: Counter[tuple[str, str]]
    scored: Counter[tuple[str, str]]
    # Each dossier's pair, in a word.
    marks: dict[str, Mark]

    @property
    def identity(self) -> Identity:
        return identity(self.result)

    def row(self, metric: str, parser: str | None) -> Score | None:
        """If it has one with a scored pair."""
        wanted = (row for row in self.rows if (row["metric"], row["parser"]) == (metric, parser))
        return next((row for row in wanted if row["pairs"]), None)


def summarise(reader: Reader, result: Result) -> Summary:
    condition, pairs = result.planned.condition, list(reader.pairs(result))
    widest = "alias" if condition.options.get("aliases") else "normalised"
    rows = scores(result, pairs, choose_parsers(["official", "mention", "normalised", widest]))
    ways = [
        row
        for row in rows
        if (row["metric"], row["parser"]) == ("R", widest) or row["metric"] in LAYERS
    ]
    worst = max(ways, key=lambda row: (bool(row["pairs"]), row["delta"] or 0))
    headline = Measure(worst["metric"], worst["parser"])
    judged = list(findings(result, pairs, Rule.of((), 1, False)))
    named = {Measure(each.metric, each.parser) for each in judged if each.status != "not measured"}
    watched = [each for each in measures(condition, choose_parsers("all")) if each in named]
    hits: Counter[tuple[str, str]] = Counter()
    scored: Counter[tuple[str, str]] = Counter()
    for pair in pairs:
        if len(found := headline.hits(pair)) == len(condition.worlds):
            scored[pair.structure, pair.domain] += 1
            hits[pair.structure, pair.domain] += bool(found["forget"])
    asks_again = not condition.scan and condition.policy != "direct"
    return Summary(
        result,
        judged,
        rows,
        headline,
        scores(result, pairs, choose_parsers(widest), "question") if asks_again else [],
        hits,
        scored,
        {pair.dossier_id: _mark(pair, watched, len(condition.worlds)) for pair in pairs},
    )


def _mark(pair: Pair, watched: Sequence[Measure], worlds: int) -> Mark:
    marks: set[Mark] = {"none"}
    for measure in watched:
        metric = measure.definition
        if not (metric.covers(pair) and metric.applies(pair)):
            continue
        if len(hits := measure.hits(pair)) < worlds:
            marks.add("unscored")
        elif not metric.leak:
            if measure.is_loss(bool(hits["forget"]), bool(hits["clean"])):
                marks.add("lost")
        elif hits["forget"] and not hits["clean"]:
            marks.add("leak")
        elif contaminated(pair, bool(hits["clean"])):
            marks.add("contaminated")
        elif hits["forget"]:
            marks.add("both")
    return min(marks, key=MARKS.index)
