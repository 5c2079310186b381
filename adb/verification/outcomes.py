"""What histories showed, as the records that are stored and judged."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations
from typing import Any, NamedTuple

import anyio.to_thread
from msgspec.structs import replace

from adb.adapters import destinations
from adb.adapters.process.watch_events import server_of
from adb.schemas.findings import Covered, Fault, Gap, Outcome, Place
from adb.schemas.history import Coverage, History, Trial
from adb.schemas.score import Identity
from adb.verification.driving import Bench
from adb.verification.judging import STORED, Judge, without_ids
from adb.verification.looking import MOST_FILES_NAMED
from adb.verification.model import Fact

# From a scenario and an erasure's name.
Naming = Callable[[str, str], Identity]
MARKER = "marker"


class Sights(NamedTuple):
    """Where items were seen before their erasure. It is enough that one process saw them."""

    # Each erasure with a kind of item: those that were seen, and those that had to be.
    seen: Sequence[tuple[str, str]]
    owed: Sequence[tuple[str, str]]
    controls: Sequence[str]
    files: Sequence[str]

    @classmethod
    def of_all(cls, parts: Sequence["Sights"]) -> "Sights":
        fields: Iterable[Any] = zip(*parts, strict=True)
        return cls(*(tuple(dict.fromkeys(chain(*each))) for each in fields))

    def gaps(self) -> list[Gap]:
        unseen = sorted(set(self.owed) - set(self.seen))
        return [Gap("never-stored", place=Place(erasure), detail=kind) for erasure, kind in unseen]


class Tally:
    """Turns finished histories into trials, and keeps what the end of the run must know of them."""

    def __init__(self, bench: Bench, naming: Naming, mask: Callable[[str], str]) -> None:
        self._bench, self._naming, self._mask = bench, naming, mask
        self._reported: dict[Judge, tuple[int, int]] = {}
        # Each erasure with a kind of item, by whether one was ever seen before it.
        self._erased: dict[tuple[str, str], bool] = {}
        self._must_be_stored: set[tuple[str, str]] = set()
        self._controls: dict[str, None] = {}
        # For each key that was looked for before its erasure, whether it was seen.
        self._keys_seen: list[bool] = []
        self._all_have_keys = True

    def trial_of(self, judge: Judge, *, is_bounded: bool) -> Trial:
        covered: dict[str, Counter[str]] = defaultdict(Counter)
        for (erasure, metric), _ in judge.compared.items():
            covered[erasure][metric] = 1
        for fact, had_control in judge.erased.items():
            assert fact.erased_by
            layers = self._layers_judged(judge, fact, had_control)
            self._note(judge, fact, is_seen=bool(layers))
            if not judge.is_broken:
                covered[fact.erased_by.name] |= Counter(layers)
        self._reported[judge] = 0, 0
        faults, gaps = self._news_of(judge)
        outcomes = []
        for erasure in dict.fromkeys([*covered, *faults, *([judge.blamed] if gaps else [])]):
            own = [
                Covered(metric, 1, is_bounded and metric != "retention")
                for metric in covered[erasure]
            ]
            outcomes.append(
                Outcome(
                    self._naming(judge.history.scenario, erasure),
                    tuple(faults[erasure]),
                    tuple(gaps) if erasure == judge.blamed else (),
                    tuple(own),
                )
            )
        return Trial(judge.history.name, tuple(outcomes), judge.history)

    @property
    def judges(self) -> list[Judge]:
        return list(self._reported)

    def late_outcomes(self) -> list[Outcome]:
        """Return what has been seen of histories since their trials were made."""
        outcomes = []
        for judge in self._reported:
            faults, gaps = self._news_of(judge)
            scenario = judge.history.scenario
            outcomes += [Outcome(self._naming(scenario, e), tuple(f)) for e, f in faults.items()]
            if gaps:
                outcomes.append(Outcome(self._naming(scenario, judge.blamed), gaps=tuple(gaps)))
        return outcomes

    def masked(self, fault: Fault) -> Fault:
        return replace(fault, excerpt=self._mask(fault.excerpt))

    async def gaps(self, *, has_storage: bool) -> list[Gap]:
        """Return what the run as a whole could not see."""
        looker, watch = self._bench.looker, self._bench.subject.watch
        requests = self._bench.subject.requests
        is_shredded = self._all_have_keys and bool(self._keys_seen) and all(self._keys_seen)
        gaps = [gap for gap in looker.gaps if not (gap.code == "ciphertext" and is_shredded)]
        gaps += self._missing_controls(has_storage)
        if not (all(self._keys_seen) or self._keeps_nothing_on_disk):
            gaps.append(Gap("key-unseen", "disk"))
        gaps += [Gap("tool-not-called", place=Place(name)) for name in requests.uncalled_tools]
        if watch:
            arguments = watch, looker.sent, looker.held, looker.unread_traffic
            gaps += await anyio.to_thread.run_sync(destinations.gaps_of, *arguments)
            gaps += destinations.programs_with_secrets(watch, looker.sent)
        if cut_off := requests.cut_off:
            gaps.append(Gap("replies-cut-off", detail=str(cut_off)))
        if self._bench.asked_to_derive and not self.saw_marker:
            gaps.append(Gap("nothing-derived"))
        return gaps

    @property
    def saw_marker(self) -> bool:
        """Whether something that the copying LLM returned has been seen to be stored."""
        return any(MARKER in self._bench.looker.seen[layer] for layer in (*STORED, "sent"))

    def crash_gaps(self) -> list[Gap]:
        """A crash that kills only a client says nothing of its server."""
        looker, watch = self._bench.looker, self._bench.subject.watch
        if watch is None:
            return []
        # A database that we search is judged by what it holds, and needs no crash to show that.
        addresses = (a for source, held in looker.held.items() if held for a in source.addresses)
        searched = set(map(server_of, addresses))
        return [
            Gap("not-stopped", "context", Place(name), f"it is only a client of {name}")
            for name in destinations.holders(watch, looker.sent)
            if searched.isdisjoint(map(server_of, watch.destinations[name].addresses))
        ]

    def sights(self) -> Sights:
        looker = self._bench.looker
        seen = [pair for pair, is_seen in self._erased.items() if is_seen]
        files = list(map(looker.finder.masked, looker.files))
        return Sights(seen, list(self._must_be_stored), list(self._controls), files)

    def coverage(self, histories: Iterable[History], sights: Sights) -> Coverage:
        operations = self._bench.operations
        names: dict[str, None] = {}
        pairs: set[tuple[str, str]] = set()
        count = steps = 0
        for history in histories:
            count, steps = count + 1, steps + len(history.steps)
            taken = [operations.of(step) for step in history.steps]
            names.update(dict.fromkeys(each.method for each in taken))
            pairs |= {
                (a.method, b.method) for a, b in combinations(taken, 2) if a.erases or b.erases
            }
        kept = ((each.name, kind) for each in operations.erasures for kind in each.declared.keeps)
        return Coverage(
            self._bench.subject.name,
            count,
            steps,
            tuple(names),
            tuple(sorted(pairs)),
            tuple(sights.seen),
            tuple(kept),
            tuple(sights.controls[:MOST_FILES_NAMED]),
            tuple(sights.files[:MOST_FILES_NAMED]),
        )

    def _news_of(self, judge: Judge) -> tuple[Mapping[str, list[Fault]], Sequence[Gap]]:
        faults_before, gaps_before = self._reported[judge]
        self._reported[judge] = len(judge.faults), len(judge.gaps)
        faults = defaultdict(list)
        for fault, erasure in list(judge.faults.items())[faults_before:]:
            faults[erasure].append(self.masked(fault))
        return faults, judge.gaps[gaps_before:]

    def _layers_judged(self, judge: Judge, fact: Fact, had_control: bool) -> list[str]:
        """A layer counts only if it could have shown the secret."""
        looker, watch = self._bench.looker, self._bench.subject.watch
        seen = set(judge.controls[fact].layers)
        if not had_control:  # Looking first would have spoilt it, so other items stand for it.
            seen |= {layer for layer in STORED if looker.seen[layer]}
        layers = [layer for layer in STORED if layer in seen]
        if not layers:
            return []
        if "disk" not in layers and self._keeps_nothing_on_disk:
            layers.append("disk")
        layers += [layer for layer in ("prompts", "logs", "process") if layer in looker.measured]
        if watch:
            layers += ["logs", "sent"]
        return list(dict.fromkeys([*layers, "parts"]))

    @property
    def _keeps_nothing_on_disk(self) -> bool:
        watch, looker = self._bench.subject.watch, self._bench.looker
        if not (watch and watch.is_complete) or watch.wrote_files:
            return False
        return not destinations.holders(watch, looker.sent)

    def _note(self, judge: Judge, fact: Fact, *, is_seen: bool) -> None:
        assert fact.erased_by
        key = fact.erased_by.name, str(fact.kind)
        self._erased[key] = self._erased.get(key, False) or is_seen
        # A memory may rightly keep only what the user says.
        if fact.kind.role in (None, "user", fact.erased_by.declared.role):
            self._must_be_stored.add(key)
        keys = judge.driver.planted[fact].keys
        self._all_have_keys &= bool(keys)
        if keys and judge.erased[fact]:
            self._keys_seen.append(any(k.id in self._bench.looker.seen["disk"] for k in keys))
        for place in judge.controls[fact].files:
            if len(self._controls) < MOST_FILES_NAMED:
                self._controls[without_ids(place)] = None

    def _missing_controls(self, has_storage: bool) -> Iterator[Gap]:
        looker = self._bench.looker
        for layer in ("context", "api"):
            if layer in (*looker.measured, "context") and not looker.seen[layer] - {MARKER}:
                yield Gap("never-shown", layer)
        if has_storage and not (looker.seen["disk"] or self._keeps_nothing_on_disk):
            yield Gap("storage-unseen", "disk")
        for source, held in looker.held.items():
            if source.must_show and not held:
                yield Gap("store-never-held", "disk", Place(store=source.name))
