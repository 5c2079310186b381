"""Every place that held a deleted secret, over all of a memory's pairs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from adb.analysis.spots import Spot
from adb.report.advice import fix_for
from adb.report.page.systems import System
from adb.report.places import Group, folded, grouped, masked
from adb.report.wording import capital, counted, who

# Only names that differ in every world can reach these. The page then says how many it lacks.
MOST_GROUPS, MOST_DETAILS = 400, 40


class Place(NamedTuple):
    group: Group
    details: list[str]
    # For each approach after which it held any: how many secrets.
    after: list[str]
    who: str
    fixes: list[str]


def places(system: System, mask: Callable[[str], str]) -> list[Place]:
    held: dict[Spot, set[tuple[str, int, str]]] = defaultdict(set)
    for approach in system.approaches:
        for number, summary in enumerate(approach.results):
            for count in (*summary.verdict.counts.values(), *summary.verdict.excused.values()):
                for spot, ids in count.spots.items():
                    held[masked(spot, mask)].update((approach.name, number, id) for id in ids)
    found = []
    for group, spots in grouped(held).items():
        secrets = Counter(name for name, _, _ in set().union(*(held[each] for each in spots)))
        after = [
            f"{counted(n, 'secret')} after {name}" for name, n in sorted(secrets.items())[::-1]
        ]
        fixes = list(dict.fromkeys(map(fix_for, spots)))
        found.append(
            Place(group, folded(spots), after, capital(who(group.layer, group.kind)), fixes)
        )
    return found


def accepted_places(system: System, mask: Callable[[str], str]) -> Iterator[tuple[str, list[str]]]:
    """Each entry of `--accept` that was used, with what it covers."""
    by_entry = defaultdict(list)
    for entry, place, kind in (a for each in system.results for a in each.verdict.accepted):
        by_entry[entry].append(Spot(entry.layer, mask(place), kind))
    for entry, spots in by_entry.items():
        names = [
            f"{group.name}: {'; '.join(folded(own)[:MOST_DETAILS])}".removesuffix(": ")
            for group, own in grouped(spots).items()
        ]
        yield f"Accepted until {entry.expires}: {entry.reason}", names
