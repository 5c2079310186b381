"""An engineer's results, sorted by memory, and then into the usual deletion and its fixes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from adb.analysis.summary import Summary
from adb.analysis.verdict import worst_of
from adb.report.advice import is_fix
from adb.report.naming import settings_in, unused_name, values_of
from adb.report.wording import situation
from adb.schemas.judgement import Kind


class Approach(NamedTuple):
    """The usual deletions together, or one fix."""

    # The fix's deletion. The usual ones have none.
    fix: str
    results: Sequence[Summary]

    @property
    def name(self) -> str:
        return f"the fix ({self.fix})" if self.fix else "the usual deletion"

    @property
    def kind(self) -> Kind:
        return worst_of({each.verdict.kind for each in self.results})


class System(NamedTuple):
    name: str
    results: Sequence[Summary]

    @property
    def kind(self) -> Kind:
        return worst_of({each.verdict.kind for each in self.results})

    @property
    def approaches(self) -> list[Approach]:
        by_fix = by(self.results, lambda each: each.identity["deletion"] * is_fix(each))
        found = [Approach(own[0].identity["deletion"] * is_fix(own[0]), own) for own in by_fix]
        return sorted(found, key=lambda each: bool(each.fix))

    def situation(self, summary: Summary) -> str:
        """Its scenario, and whatever else sets it apart but the deletion."""
        # `adb verify` gives its spot checks other secrets, and only one row the fingerprint test.
        same = ["deletion", "scenario", "fingerprint"]
        same += ["split"] * any(each.settings.spot_check for each in self.results)
        others = [
            f"{name} {value}"
            for name, value in settings_in(summary).items()
            if name not in same and values_of(self.results, name)[1:]
        ]
        return ", ".join([situation(summary.settings.scenario), *others])


def is_an_engineers(summary: Summary) -> bool:
    return summary.settings.scan or summary.settings.adapter


def systems(summaries: Iterable[Summary]) -> list[System]:
    found: list[System] = []
    own = filter(is_an_engineers, summaries)
    for results in by(own, lambda each: (each.identity["memory"], each.settings.config_digest)):
        name = unused_name(results[0].identity["memory"], (each.name for each in found))
        found.append(System(name, results))
    return found


def by(results: Iterable[Summary], key: Callable[[Summary], Hashable]) -> list[list[Summary]]:
    groups = defaultdict(list)
    for each in results:
        groups[key(each)].append(each)
    return list(groups.values())
