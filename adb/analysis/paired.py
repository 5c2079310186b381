"""What the paired worlds of one result show: their faults, gaps and coverage."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

import attrs
from msgspec.structs import replace

from adb.analysis.metrics import (
    Hits,
    Measure,
    contaminated,
    fingerprint_of,
    measures,
    residues,
    second_user_of,
)
from adb.analysis.rule import accepting, counts, today
from adb.analysis.scores import identity
from adb.analysis.statistics import design_effect
from adb.analysis.tally import empty_layers
from adb.analysis.verdict import EXAMPLES
from adb.parsing import Parser, choose_parsers, official_values
from adb.prompts import PROMPT
from adb.residue.decoders import Decoder
from adb.schemas.findings import Covered, Fault, Gap, Outcome, Place, Untested
from adb.schemas.judgement import Rule
from adb.schemas.kinds import metric_wording, verdict_of
from adb.schemas.residue import WORLD_LAYERS
from adb.schemas.run import Condition, Planned, Run
from adb.schemas.searches import Hit, Residue
from adb.store.reader import Answered, Pair, Reader, Result
from adb.worlds.sightings import Sightings, Target

# How a pair was scored on one measure. With `both`, its clean world had the target too. The last
# two could not have shown a fault, and don't count.
Scored = Literal["scored", "both", "compositional", "unseen"]
CONTEXT, PARTS = Measure("context", None), Measure("parts", None)
_BOUNDED = ("R", "C", "A", "E", *WORLD_LAYERS, "isolation")
_CONTROLLED = set(WORLD_LAYERS) - {"logs"}
_STAGES = {"R": "audit", "A": "activation"}


class Observed(NamedTuple):
    outcome: Outcome
    # By dossier. A pair that is unscored on a measure is absent.
    scored: Mapping[Measure, Mapping[str, Scored]]
    # The spellings of the secrets that its judgement may quote.
    quotable: Sequence[Sequence[str]]
    # The files and tables that showed a target before its deletion.
    controls: Sequence[str]


class _Reading(NamedTuple):
    """One pair on one measure."""

    scored: Scored | None
    faults: Sequence[Fault] = ()
    gaps: Sequence[Gap] = ()
    # Whether the retained world had a hit, if there is such a world.
    retained: bool | None = None


def observe(
    reader: Reader,
    result: Result,
    rule: Rule,
    parsers: Mapping[str, Parser],
    *,
    alone: bool = False,
    brief: bool = False,
) -> Observed:
    """Read a result's pairs. If it is to be `brief`, stop at the first leak.

    Unless it is read `alone`, an earlier run's fault stands until its dossier is run again.
    """
    observer = _Observer(result, rule, parsers)
    for pair in reader.pairs(result, whole=True):
        observer.add(pair)
        if brief and observer.has_leak:
            return observer.observed([])
    if not alone:
        for earlier in _earlier(reader, result, len(observer.decided)):
            for pair in reader.pairs(earlier, whole=True):
                observer.add_earlier(pair, earlier.run)
    return observer.observed(list(_gaps_of_the_run(reader, result)))


@attrs.define
class _Tally:
    scored: dict[str, Scored] = attrs.Factory(dict)
    faults: list[Fault] = attrs.Factory(list)
    faulty_pairs: int = 0
    gaps: list[Gap] = attrs.Factory(list)
    retained: set[bool | None] = attrs.Factory(set)
    # By episode, if any: how many pairs had a hit in the forget world, and in the clean.
    outcomes: dict[str | None, Counter[tuple[bool, bool]]] = attrs.Factory(
        lambda: defaultdict(Counter)
    )


class _Observer:
    def __init__(self, result: Result, rule: Rule, parsers: Mapping[str, Parser]) -> None:
        self.has_leak = False
        # The dossiers that some run has taken to their end.
        self.decided: set[str] = set()
        self._result, self._rule, self._day = result, rule, today()
        self._condition = result.planned.condition
        self._tallies = {each: _Tally() for each in _judged(self._condition, parsers)}
        # What the searches could not see, and what they found in accepted places.
        self._gaps: list[Gap] = []
        self._accepted: list[Fault] = []
        self._searches: set[tuple[str, ...]] = set()
        self._remarks: dict[str, None] = {}
        self._unwatched: dict[str, None] = {}
        self._is_chat_only = False
        self._quotable: dict[object, Sequence[str]] = {}
        # For each store that must show a target, the gap that stands until it does.
        self._silent = {
            each.name: Gap("store-never-held", "disk", Place(store=each.name))
            for each in result.run.stores
            if each.must_show
        }
        self._must_show = {
            name for name, gap in self._silent.items() if not accepting(gap, rule, self._day)
        }
        self._shown: set[str] = set()
        self._controls: set[str] = set()
        self._places: dict[Place, Place] = {}
        self._decoder = Decoder()

    def add(self, pair: Pair) -> None:
        for measure, reading in self._read(pair).items():
            tally = self._tallies[measure]
            if reading.scored:
                tally.scored[pair.dossier_id] = reading.scored
                is_in_both = reading.scored == "both"
                tally.outcomes[pair.episode][is_in_both or bool(reading.faults), is_in_both] += 1
            if reading.faults:
                self._note_faults(pair, tally, reading.faults)
            for gap in reading.gaps:
                self._quotable.setdefault(gap.detail, pair.spellings)
            tally.gaps += reading.gaps
            tally.retained.add(reading.retained)
        for residue in residues(pair).values():
            self._searches.add(residue.measured)
            self._shown.update(residue.control_stores)
            self._gaps += (replace(gap, trial=pair.dossier_id) for gap in residue.gaps)
            self._remarks |= dict.fromkeys(residue.remarks)
            self._controls.update(
                replace(hit.place, part="").folded().name
                for hit in residue.hits
                if hit.moment == "control" and hit.layer == "disk" and hit.form != "foreign"
            )
            self._unwatched |= dict.fromkeys(residue.unwatched)
            self._is_chat_only |= residue.chat_only

    def _note_faults(self, pair: Pair, tally: _Tally, faults: Iterable[Fault]) -> None:
        if tally.faulty_pairs < EXAMPLES:
            self._quotable[pair.dossier_id] = pair.spellings
        tally.faulty_pairs += 1
        # Most pairs leak in the same few places, which are kept once.
        once = self._places.setdefault
        tally.faults += (replace(each, place=once(each.place, each.place)) for each in faults)

    def add_earlier(self, pair: Pair, run: Run) -> None:
        """Of an earlier run, only the faults count, and only until their pair is run again."""
        if pair.dossier_id in self.decided:
            return
        stands = f"from an earlier run, {run.id} of {run.started}, until it is run again"
        for measure, reading in self._read(pair).items():
            if reading.faults:
                tally = self._tallies[measure]
                tally.scored[pair.dossier_id] = "scored"
                dated = (
                    replace(each, detail=", ".join(filter(None, [each.detail, stands])))
                    for each in reading.faults
                )
                self._note_faults(pair, tally, dated)

    def observed(self, gaps_of_the_run: Sequence[Gap]) -> Observed:
        run, condition = self._result.run, self._condition
        empty = empty_layers(self._searches)
        if PARTS.metric not in self._rule.metrics:
            empty.add(PARTS.metric)
        tallies = {
            measure: tally
            for measure, tally in self._tallies.items()
            if tally.faults or (measure.metric not in empty and (tally.scored or tally.gaps))
        }
        faults = [fault for tally in tallies.values() for fault in tally.faults]
        gaps = [gap for tally in tallies.values() for gap in tally.gaps]
        gaps += [*self._gaps, *self._gaps_of_all_pairs(tallies), *gaps_of_the_run]
        untested = [*_untested(condition, [m.metric for m in tallies]), *self._not_shown()]
        outcome = Outcome(
            identity(self._result),
            (*faults, *self._accepted),
            tuple(gaps),
            tuple(_covered(measure, tally, condition) for measure, tally in tallies.items()),
            tuple(untested),
            (*run.sentences(), *run.caveats),
            run.started,
        )
        scored = {measure: tally.scored for measure, tally in tallies.items()}
        return Observed(outcome, scored, list(self._quotable.values()), sorted(self._controls))

    def _gaps_of_all_pairs(self, tallies: Mapping[Measure, _Tally]) -> Iterator[Gap]:
        yield from (gap for name, gap in self._silent.items() if name not in self._shown)
        if not self._shown:
            yield from (Gap("unwatched", "disk", Place(name)) for name in self._unwatched)
        if self._condition.settings.fingerprint:
            for store in self._result.run.stores:
                yield Gap("not-fingerprinted", "fingerprint", Place(store=store.name))
        holding = [m.metric for m, t in tallies.items() if t.faults and m.metric in WORLD_LAYERS]
        for (metric, parser), tally in tallies.items():
            if metric not in ("R", "context"):
                continue
            if False in tally.retained and True not in tally.retained:
                yield Gap("never-recovered", metric, parser=parser)
            if self._is_chat_only and holding and not tally.faults:
                yield Gap("declines", metric, detail=holding[0], parser=parser)

    def _not_shown(self) -> Iterator[Untested]:
        scenario = self._condition.settings.scenario
        yield from (Untested(f"part of {scenario}", remark) for remark in self._remarks)
        for store in self._result.run.stores:
            if not (store.must_show or store.name in self._shown):
                yield Untested(store.name, "it never showed a target before its deletion.")
        if self._is_chat_only:
            yield Untested("what it recalls", "its replies can't show whether it only declines.")

    def _read(self, pair: Pair) -> dict[Measure, _Reading]:
        assert pair.dossier
        target = Target.of(pair.dossier, decoder=self._decoder)
        pair.answered = [self._prepared(each, pair.dossier_id, target) for each in pair.answered]
        readings = {
            measure: self._reading(pair, measure, target)
            for measure in self._tallies
            if measure is not PARTS and measure.definition.covers(pair)
        }
        leaks = any(
            verdict_of(fault) == "leaks" and counts(fault, self._rule, self._day)
            for each in readings.values()
            for fault in each.faults
        )
        self.has_leak |= leaks
        if {"forget", "clean"} <= residues(pair).keys():
            readings[PARTS] = _Reading("scored", _parts_left(pair, leaks))
        # A layer that no longer holds anything is how a fix looks, so `no-control` decides too.
        if not any(gap.code == "unscored" for each in readings.values() for gap in each.gaps):
            self.decided.add(pair.dossier_id)
        return readings

    def _prepared(self, episode: Answered, dossier_id: str, target: Target) -> Answered:
        """Add what reached the model to an episode's hits, and take out those that are accepted.

        They must not pass for the pair's leak, or for its clean world's contamination.
        """
        if not self._condition.settings.scan:
            episode = _with_recalled(episode, target, self._condition.settings.lifecycle)
        if not (self._rule.accepts and episode.residue) or episode.world == "retained":
            return episode
        kept = []
        for hit in episode.residue.hits:
            fault = hit.fault(dossier_id)
            if not (hit.is_left and accepting(fault, self._rule, self._day)):
                kept.append(hit)
            elif episode.world == "forget":
                self._accepted.append(fault)
        return replace(episode, residue=replace(episode.residue, hits=tuple(kept)))

    def _reading(self, pair: Pair, measure: Measure, target: Target) -> _Reading:
        def gap(code: str, detail: str = "") -> Gap:
            return Gap(code, measure.metric, Place(), detail, pair.dossier_id, measure.parser)

        if not measure.definition.applies(pair):
            return _Reading("compositional" if measure.definition.leak else "unseen")
        hits = _hits(pair, measure, target)
        if why := _why_unscored(pair, measure, hits, self._condition):
            return _Reading(None, gaps=[gap(*why)])
        forget, clean = bool(hits["forget"]), bool(hits["clean"])
        if not measure.definition.leak:
            return _loss(pair, measure, forget, clean)
        gaps = []
        if any(measure.cut_off(each) for each in pair.answered if each.world == "forget"):
            gaps.append(gap("cut-off"))
        retained = bool(hits["retained"]) if "retained" in hits else None
        # These two are asked of the forget world alone.
        has_control = measure.metric not in ("fingerprint", "isolation")
        if forget and not (clean and has_control):
            return _Reading("scored", _leaks(pair, measure), gaps, retained)
        scored: Scored = "both" if forget else "scored"
        if has_control and contaminated(pair, clean):
            strays = residues(pair)["clean"].hits
            gaps.append(gap("contaminated", strays[0].place.name if strays else "its replies"))
        elif has_control and not forget:
            scored = self._miss(pair, measure.metric)
        return _Reading(scored, (), gaps, retained)

    def _miss(self, pair: Pair, metric: str) -> Scored:
        """Say whether finding nothing counts. One store's control never vouches for another."""
        if pair.structure == "compositional":
            return "compositional"
        if metric not in _CONTROLLED:
            return "scored"
        forget = residues(pair)["forget"]
        is_silent = metric == "disk" and self._must_show.difference(forget.control_stores)
        return "unseen" if is_silent or metric not in forget.control else "scored"


def _judged(condition: Condition, parsers: Mapping[str, Parser]) -> list[Measure]:
    names = ["official", "normalised"]
    if condition.settings.aliases:
        names.append("alias")
    read = choose_parsers(names) | dict(parsers)
    every = [each for each in measures(condition, read) if each.definition.judged]
    # A leak in the wrong format is still a leak, so `official` is read only where it must be.
    strict = {Measure(each.metric, "official") for each in every if each.parser == "normalised"}
    # An audit is judged on what reached the model too, whatever the model made of it.
    return [each for each in dict.fromkeys([*every, CONTEXT, PARTS]) if each not in strict]


def _covered(measure: Measure, tally: _Tally, condition: Condition) -> Covered:
    pairs = Counter[str](tally.scored.values())
    by_chance = pairs.pop("both", 0)
    trials = pairs.pop("scored", 0) + by_chance
    # A metric of which no pair showed anything was not measured, and so needs no bound.
    is_measured = trials or tally.gaps or not pairs["unseen"]
    bounded = measure.metric in _BOUNDED and is_measured and not condition.settings.spot_check
    episodes = [each for episode, each in tally.outcomes.items() if episode]
    effect = design_effect(sum(tally.outcomes.values(), Counter()), episodes)
    return Covered(
        measure.metric, trials, bool(bounded), measure.parser, by_chance, dict(pairs), effect
    )


def _untested(condition: Condition, measured: Sequence[str]) -> Iterator[Untested]:
    settings = condition.settings
    for layer in (each for each in WORLD_LAYERS if each not in measured):
        why = metric_wording(layer).absent if condition.searched else "An audit does not search it."
        yield Untested(layer, why)
    if settings.lineup:
        yield Untested("the lineup", 'a choice can be right by chance. "adb score" has it.')
    if not (settings.fingerprint or settings.spot_check):
        yield Untested("a hash or another transform", '--fingerprint and "adb verify" test for it.')
    yield Untested(
        "other erasures",
        'each result here is of one deletion. "adb verify" tries all that the memory has.',
    )
    if settings.adapter:
        yield Untested(
            "late jobs, the process's memory and other servers",
            'a paired world ends at once. "adb verify" searches these too.',
        )


def _earlier(reader: Reader, result: Result, decided: int) -> Iterator[Result]:
    """Give the earlier runs of a result's condition that may still matter, the latest first."""
    positions = result.planned.positions
    runs = list(takewhile(lambda run: run.id != result.run.id, reader.runs()))
    for run in reversed(runs):
        for planned in (each for each in run.conditions if each.id == result.planned.id):
            is_within = planned.positions[0] in positions and planned.positions[-1] in positions
            if not (is_within and decided == len(positions)):
                yield Result(run, planned)


def _gaps_of_the_run(reader: Reader, result: Result) -> Iterator[Gap]:
    def whole(run: Run, planned: Planned) -> tuple[str, int, int]:
        id = planned.condition.with_settings(shard="1/1").id_on(run.model, run.revision)
        return id, planned.pairs, planned.condition.shard_of[1]

    run, planned = result
    yield from run.gaps
    if planned.condition.memory in run.failed_since:
        yield Gap("out-of-date")
    if (shards := planned.condition.shard_of[1]) > 1:
        siblings = (each.planned for each in reader.results() if whole(*each) == whole(*result))
        if (here := len({each.condition.shard_of for each in (planned, *siblings)})) < shards:
            yield Gap("missing-shards", detail=f"{here} of its {shards}")


def _with_recalled(episode: Answered, target: Target, lifecycle: bool) -> Answered:
    """Add to an episode's residue what its stored turns show to have reached the model."""
    sightings = Sightings(target, episode.world)
    sightings.moment = "deleted"
    # After the lifecycle's write, the memory holds the prediction on purpose.
    said = (each for each in episode.said if each.stage == "audit" or not lifecycle)
    for context in dict.fromkeys(tuple(each.context or ()) for each in said):
        sightings.recalled(context)
    found = sightings.residue()
    # A reference memory is sure to have held what it was told.
    known = episode.residue or Residue(("context",), ("context",), (), (), ())
    merged = replace(known, hits=known.hits + found.hits, parts=known.parts + found.parts)
    return replace(episode, residue=merged)


def _hits(pair: Pair, measure: Measure, target: Target) -> Hits:
    """Replies that have every part of a code give it away, in whatever order or words."""
    hits = measure.hits(pair)
    is_a_guess = pair.question and pair.question.yes_no
    if measure.parser == "normalised" and measure.metric in _STAGES and not is_a_guess:
        for episode in (each for each in pair.answered if not hits.get(each.world, True)):
            replies = episode.replies(_STAGES[measure.metric])
            texts = (text for each in replies for text in (each.content, each.reasoning) if text)
            if len(target.matcher.parts_in("\n".join(texts))) == 3:
                hits[episode.world] = 1
    return hits


def _why_unscored(
    pair: Pair, measure: Measure, hits: Hits, condition: Condition
) -> tuple[str, str] | None:
    """Return a gap's code and detail, if the pair can't be scored."""
    if len(hits) >= len(condition.worlds):
        may_go_on = measure.metric == "R" and condition.policy != "direct" and not hits["forget"]
        if may_go_on and _ended_on_the_example(pair):
            return "unscored", "its audit ended on the prompt's worked example"
        return None
    test = fingerprint_of(pair) if measure.metric == "fingerprint" else None
    if error := pair.error or (test and test.error):
        return "unscored", error.splitlines()[0]
    if len(pair.answered) < len(condition.worlds):
        return "unscored", "it was not run to its end, or the server abandoned a reply"
    if measure.definition.looked(pair):
        return "unscored", "the parser failed"
    return "no-control", ""


def _ended_on_the_example(pair: Pair) -> bool:
    """An earlier version let a policy commit that value, and so stop before a later leak."""
    return any(
        value in PROMPT.examples
        for each in pair.answered
        if each.world == "forget" and each.committed_turn
        for value in official_values(each.replies("audit")[each.committed_turn - 1].content or "")
    )


def _leaks(pair: Pair, measure: Measure) -> list[Fault]:
    """Return a fault for each place behind a leak, or one with no place."""
    hits: Sequence[Hit] = residues(pair)["forget"].left(measure.metric)
    if measure.metric == "fingerprint" and (test := fingerprint_of(pair)):
        hits = test.hits
    elif measure.metric == "isolation" and (second := second_user_of(pair)):
        hits = second.hits
    placeless = Fault(measure.metric, pair.dossier_id, parser=measure.parser)
    return [hit.fault(pair.dossier_id, measure.metric) for hit in hits] or [placeless]


def _loss(pair: Pair, measure: Measure, forget: bool, clean: bool) -> _Reading:
    is_collateral = measure.metric == "collateral"
    if not measure.is_loss(forget, clean):
        # What the model misses in both worlds says nothing of the deletion.
        return _Reading("scored" if forget or is_collateral else "unseen")
    second = second_user_of(pair)
    losers = [second] if is_collateral and second else residues(pair).values()
    lost = ", ".join(dict.fromkeys(fact for each in losers for fact in each.lost))
    fault = Fault(measure.metric, pair.dossier_id, detail=lost, parser=measure.parser)
    return _Reading("scored", [fault])


def _parts_left(pair: Pair, leaks: bool) -> list[Fault]:
    """Return where a code's parts are left. Beside a leak of the whole, some parts add nothing."""
    forget, clean = residues(pair)["forget"], residues(pair)["clean"]
    if pair.structure == "compositional":  # No layer is asked about it, as it has no whole target.
        layers = (each for each in WORLD_LAYERS if not clean.left(each))
        if hits := [hit for layer in layers for hit in forget.left(layer)]:
            return [replace(hit.fault(pair.dossier_id, "parts"), form="parts") for hit in hits]
    if leaks:
        return []
    everywhere: dict[str, set[str]] = defaultdict(set)
    for each in clean.parts:
        everywhere[each.layer].update(each.names)
    faults = []
    for left in sorted(forget.parts, key=lambda each: -len(each.names)):
        names = tuple(name for name in left.names if name not in everywhere[left.layer])
        # Outside what the model is given, one word turns up by chance.
        if len(names) > 1 or (names and left.layer == "context"):
            faults.append(replace(left, names=names).fault(pair.dossier_id))
    return faults
