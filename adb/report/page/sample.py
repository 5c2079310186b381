"""Which pairs a page has room for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from adb.analysis.evidence import Evidence, gather_many
from adb.analysis.marks import MARKS, Mark
from adb.analysis.metrics import Measure
from adb.analysis.summary import Summary
from adb.store.reader import Reader


class Chosen(NamedTuple):
    # Its result's place among those given, and its own among that result's pairs.
    result: int
    position: int
    evidence: Evidence
    marks: dict[Measure, Mark]


def sample(reader: Reader, summaries: Sequence[Summary], most: int) -> Iterator[Chosen]:
    """Each condition's ways of ending take turns, so that none crowds another out."""
    marks = [{m: each.verdict.marks_on(m) for m in each.verdict.pairs} for each in summaries]
    queues: dict[tuple[int, int, object], list[tuple[int, int, str]]] = defaultdict(list)
    for number, summary in enumerate(summaries):
        # A leak that stands from an earlier run has no transcript in this one.
        own_pairs = islice(summary.marks.items(), len(summary.result.planned.positions))
        for position, (id, mark) in enumerate(own_pairs):
            ending = tuple(own.get(id) for own in marks[number].values())
            queues[MARKS.index(mark), number, ending].append((number, position, id))
    worst_first = [queues[key][:most] for key in sorted(queues, key=lambda key: key[:2])]
    in_turn = (each for turn in zip_longest(*worst_first) for each in turn if each)
    chosen = list(islice(in_turn, most))
    evidence = {
        (number, each.dossier.id): each
        for number in {number for number, _, _ in chosen}
        for each in gather_many(
            reader, summaries[number].result, [id for n, _, id in chosen if n == number]
        )
    }
    for number, position, id in chosen:
        own = {measure: found[id] for measure, found in marks[number].items() if id in found}
        yield Chosen(number, position, evidence[number, id], own)
