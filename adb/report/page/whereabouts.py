"""The places that held a deleted secret: in a few words, and every one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from adb.report.page.systems import System
from adb.report.places import Group, anonymous, folded, grouped, place_lines
from adb.report.wording import capital, counted, heading
from adb.schemas.findings import Fault
from adb.schemas.kinds import fix_for, verdict_of

_MOST_NAMED = 4
Mask = Callable[[str], str]


class PlaceRow(NamedTuple):
    group: Group
    details: list[str]
    # For each approach after which it held any: how many secrets.
    after: list[str]
    who: str
    fixes: list[str]


def wheres(system: System, mask: Mask) -> dict[str, dict[str, str]]:
    """Return a few holders, by the heading of their layer and by who could get at them."""
    found: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for group in grouped(_held(system, mask)):
        holders = found[heading(group.layer)][group.who]
        if group.layer == "disk":
            holders[group.holder] = None
    return {
        layer: {who: _some(list(holders)) for who, holders in own.items()}
        for layer, own in found.items()
    }


def places(system: System, mask: Mask) -> list[PlaceRow]:
    held = {fault: own for fault, own in _held(system, mask).items() if fault.place.name}
    rows = []
    for group, faults in grouped(held).items():
        secrets = set().union(*(held[each] for each in faults))
        if system.results[0].is_search:
            after = sorted({trial for _, _, trial, _ in secrets})
        else:
            counts = sorted(Counter(name for name, *_ in secrets).items(), reverse=True)
            after = [f"{counted(number, 'secret')} after {name}" for name, number in counts]
        fixes = list(dict.fromkeys(map(fix_for, faults)))
        rows.append(PlaceRow(group, folded(faults), after, capital(group.who), fixes))
    return rows


def _held(system: System, mask: Mask) -> dict[Fault, set[tuple[str, str, str, str]]]:
    """Return each place's secrets, as their approach, result, trial and id."""
    held = defaultdict(set)
    for approach in system.approaches:
        for result in approach.results:
            for fault in (*result.faults, *result.left_out):
                if verdict_of(fault) != "loses":
                    secret = approach.name, result.anchor, fault.trial, fault.secret
                    held[anonymous(fault, mask)].add(secret)
    return held


def accepted_places(system: System, mask: Mask) -> Iterator[tuple[str, list[str]]]:
    """Give each entry of `--accept` that was used, with what it covers."""
    by_entry = defaultdict(list)
    for each in system.judgement.accepted:
        by_entry[each.entry].append(Fault(each.entry.layer, "", place=each.place.masked(mask)))
    for entry, faults in by_entry.items():
        yield f"Accepted until {entry.expires}: {entry.reason}", place_lines(faults)


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    some = "; ".join(names[:_MOST_NAMED])
    return f"{some}; and {more:,} more" if more > 0 else some
