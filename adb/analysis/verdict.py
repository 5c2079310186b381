"""The verdict, as a pure function of faults, gaps, coverage and a rule. Nothing else decides it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date
from itertools import chain, islice
from typing import TypeVar, get_args

import attrs
from msgspec.structs import replace

from adb.analysis.rule import accepting, counts, is_left_out, is_open, judges, today
from adb.analysis.statistics import pairs_needed, upper_bound
from adb.errors import GATE_FAILED, INCOMPLETE
from adb.schemas.findings import RUN, Covered, Fault, Gap, Outcome
from adb.schemas.gaps import UNCOUNTED, gap_text
from adb.schemas.history import Failure, Trial
from adb.schemas.judgement import Accept, Accepted, Finding, Judgement, Kind, Rule, Status
from adb.schemas.kinds import METRIC_WORDING, metric_wording, verdict_of, where
from adb.schemas.score import Identity

T = TypeVar("T")

KINDS: tuple[Kind, ...] = get_args(Kind)
FAILING = KINDS[: KINDS.index("inconclusive")]
EXAMPLES = 3
_PLACES_NAMED = 8
_ORDER = {metric: number for number, metric in enumerate(METRIC_WORDING)}


@attrs.define
class _Seen:
    """All that one condition showed of one metric, sorted by what the rule makes of it."""

    faults: list[Fault] = attrs.Factory(list)
    gaps: list[Gap] = attrs.Factory(list)
    covered: list[Covered] = attrs.Factory(list)
    left_out: list[Fault] = attrs.Factory(list)
    # The trials with an accepted fault.
    accepted: set[str] = attrs.Factory(set)
    # Why it was not measured, if the run says.
    absent: str = ""


def judge(outcomes: Iterable[Outcome], rule: Rule, day: date | None = None) -> Judgement:
    """A fault fails. Otherwise a gap, too few trials or no coverage at all is inconclusive.

    Only an accept entry or a skip lets a fault or a gap pass, and `exceptions` then says so.
    `day` is the date on which accept entries are read, by default today's.
    """
    by_condition: dict[str, list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        by_condition[outcome.condition["condition_id"]].append(outcome)
    tested = {
        outcome.condition["memory"]
        for outcome in chain(*by_condition.values())
        if not _is_skipped(outcome.condition, rule)
        and any(each.trials and judges(rule, each.metric) for each in outcome.covered)
    }
    day = day or today()
    judged = [
        _judge_condition(own, rule, day, own[0].condition["memory"] in tested)
        for own in by_condition.values()
    ]
    skips = tuple(f"{name}: it was skipped." for name in rule.skips if name not in rule.metrics)
    of_the_rule = Judgement(
        0 if judged else INCOMPLETE,
        rule.max_leak,
        (),
        not_tested=skips,
        gaps=() if judged else (Gap("nothing-covered"),),
        exceptions=tuple(_left_out_by(rule)),
    )
    whole = combine([*judged, of_the_rule])
    return replace(whole, unused=unused_entries(rule.accepts, whole.accepted, day))


def judge_trials(trials: Sequence[Trial], rule: Rule, day: date | None = None) -> Judgement:
    """Judge the trials' outcomes, and add their failures that count, delay and leftovers."""

    def counted(failure: Failure) -> Failure:
        return replace(failure, faults=tuple(f for f in failure.faults if counts(f, rule, day)))

    judgement = judge((outcome for trial in trials for outcome in trial.outcomes), rule, day)
    failing = {each.condition["memory"] for each in judgement.findings if each.status == "failed"}
    failures = (counted(each) for trial in trials for each in trial.failures)
    return replace(
        judgement,
        failures=_own_places(each for each in failures if each.faults and each.memory in failing),
        not_tested=_distinct([*(trial.not_tested for trial in trials), judgement.not_tested]),
        coverage=tuple(trial.coverage for trial in trials if trial.coverage),
        delay=max((trial.delay for trial in trials), default=0),
        left_behind=_distinct(trial.left_behind for trial in trials),
    )


def _own_places(failures: Iterable[Failure]) -> tuple[Failure, ...]:
    """A longer history shows a shorter one's copies too. Keep to what is new, if anything is."""
    shown: set[tuple[object, ...]] = set()
    trimmed = []
    for failure in failures:
        steps = failure.history.steps
        erasure = steps[failure.missed_by - 1].operation if failure.missed_by else ""
        keys = {f: (failure.memory, erasure, f.metric, f.place.folded()) for f in failure.faults}
        new = tuple(fault for fault, key in keys.items() if key not in shown)
        trimmed.append(replace(failure, faults=new or failure.faults))
        shown.update(keys.values())
    return tuple(trimmed)


def combine(judgements: Sequence[Judgement]) -> Judgement:
    """Join the judgements of different conditions. The worst one gives the exit status."""
    statuses = {each.exit_status for each in judgements}
    trials = Counter[str]()
    for covered in chain.from_iterable(each.covered for each in judgements):
        trials[covered.metric] += covered.trials
    return Judgement(
        next((status for status in (GATE_FAILED, INCOMPLETE) if status in statuses), 0),
        max(each.max_leak for each in judgements),
        tuple(finding for each in judgements for finding in each.findings),
        not_tested=_distinct(each.not_tested for each in judgements),
        gaps=_distinct(each.gaps for each in judgements),
        failures=tuple(failure for each in judgements for failure in each.failures),
        covered=tuple(Covered(metric, trials[metric]) for metric in sorted(trials, key=_order)),
        coverage=_distinct(each.coverage for each in judgements),
        accepted=_distinct(each.accepted for each in judgements),
        exceptions=_distinct(each.exceptions for each in judgements),
        unused=_distinct(each.unused for each in judgements),
        delay=max(each.delay for each in judgements),
        left_behind=_distinct(each.left_behind for each in judgements),
    )


def unused_entries(
    entries: Iterable[Accept], accepted: Iterable[Accepted], day: date
) -> tuple[str, ...]:
    used = {each.entry for each in accepted}
    said = []
    for entry in dict.fromkeys(each for each in entries if each not in used):
        why = "is unused"
        if entry.expires < day:
            why = f"expired on {entry.expires}, and accepts nothing"
        said.append(f"{entry.name} ({entry.layer}, {entry.place}) {why}.")
    return tuple(said)


def worst_of(kinds: Collection[Kind]) -> Kind:
    return min(kinds, key=KINDS.index, default="clear")


def exit_status(kind: Kind) -> int:
    if kind in FAILING:
        return GATE_FAILED
    return 0 if kind == "clear" else INCOMPLETE


def _is_skipped(condition: Identity, rule: Rule) -> bool:
    scenario = condition["options"].get("scenario", "plain")
    return scenario in rule.skips or condition["deletion"] in rule.skips


def _judge_condition(
    outcomes: Sequence[Outcome], rule: Rule, day: date, memory_was_tested: bool
) -> Judgement:
    condition = outcomes[0].condition
    seen, accepted = _sort(outcomes, rule, day)
    exceptions = [*_left_out(seen), *_accepted(accepted)]
    judged = {key: each for key, each in seen.items() if judges(rule, key[0])}
    if _is_skipped(condition, rule):
        judged = {}
    elif rule.metrics:
        missing = set(rule.metrics).difference(metric for metric, _ in judged)
        judged |= {(metric, None): _Seen() for metric in sorted(missing)}
    if not memory_was_tested and not any(each.faults or each.gaps for each in judged.values()):
        judged[RUN, None] = _Seen(gaps=[Gap("nothing-covered")])
    findings = [
        _finding(condition, metric, parser, judged[metric, parser], rule)
        for metric, parser in sorted(judged, key=lambda key: _order(key[0]))
    ]
    exceptions += [
        f"Tolerated in {each.metric}: {each.reason}"
        for each in findings
        if each.status == "passed" and each.evidence
    ]
    verdict = worst_of({each.kind for each in findings})
    notes = _distinct([exceptions, *(outcome.notes for outcome in outcomes)])
    started_at = max(outcome.started_at for outcome in outcomes)
    untested = (each for outcome in outcomes for each in outcome.untested)
    return Judgement(
        exit_status(verdict),
        rule.max_leak,
        tuple(replace(f, verdict=verdict, notes=notes, started_at=started_at) for f in findings),
        not_tested=tuple(f"{u.name}: {u.why}" for u in untested if (u.name, None) not in seen),
        gaps=_distinct((replace(gap, trial="") for gap in each.gaps) for each in judged.values()),
        covered=tuple(covered for each in judged.values() for covered in each.covered),
        accepted=tuple(accepted),
        exceptions=tuple(exceptions),
    )


def _sort(
    outcomes: Sequence[Outcome], rule: Rule, day: date
) -> tuple[dict[tuple[str, str | None], _Seen], list[Accepted]]:
    """Sort a condition's records by metric and parser, and set aside what the rule excuses."""
    seen: dict[tuple[str, str | None], _Seen] = defaultdict(_Seen)
    accepted: dict[Accepted, None] = {}
    for outcome in outcomes:
        is_skipped = _is_skipped(outcome.condition, rule)
        for covered in outcome.covered:
            seen[covered.metric, covered.parser].covered.append(covered)
        for fault in outcome.faults:
            own = seen[fault.metric, fault.parser]
            if entries := accepting(fault, rule, day):
                own.accepted.add(fault.trial)
                accepted |= {Accepted(entry, fault.place): None for entry in entries}
            elif is_skipped or is_left_out(fault, rule):
                own.left_out.append(fault)
            else:
                own.faults.append(fault)
        for gap in outcome.gaps:
            if entries := accepting(gap, rule, day):
                accepted |= {Accepted(entry, gap.place, gap.code): None for entry in entries}
            elif is_open(gap, rule, day):
                seen[gap.metric or RUN, gap.parser].gaps.append(gap)
        for untested in outcome.untested:
            if untested.name in METRIC_WORDING:
                seen[untested.name, None].absent = untested.why
    return dict(seen), list(accepted)


def _finding(
    condition: Identity, metric: str, parser: str | None, seen: _Seen, rule: Rule
) -> Finding:
    # Only the paired worlds have a split.
    noun = "pairs" if condition["split"] else "trials"
    wording = metric_wording(metric)
    faulty = len({fault.trial for fault in seen.faults})
    trials = sum(each.trials for each in seen.covered)
    bounded = [each for each in seen.covered if each.bounded]
    independent, by_chance = sum(c.trials for c in bounded), sum(c.by_chance for c in bounded)
    hits = min(faulty + by_chance, independent)
    effect = max((each.design_effect for each in bounded), default=1)
    bound = upper_bound(hits / effect, independent / effect) if bounded else None
    is_within = bound is None or (independent > 0 and bound <= rule.max_leak)
    is_tolerated = rule.tolerate and bool(bounded) and is_within

    status: Status = "passed"
    kind: Kind = "clear"
    shown: Sequence[Fault | Gap] = seen.faults
    count = f"{faulty} of {_many(max(trials, faulty), noun)} {wording.does}"
    if seen.faults and not is_tolerated:
        status, kind = "failed", worst_of(set(map(verdict_of, seen.faults)))
        said = [f"{count}.", _at_most(bound)]
    elif seen.gaps or not is_within:
        is_only_few = independent and not (seen.gaps or by_chance)
        status, kind = "inconclusive", "too few pairs" if is_only_few else "inconclusive"
        said, shown = list(_gaps(seen.gaps, noun)), seen.gaps
        if not is_within:
            said += [_too_few(hits, independent, effect, noun, rule)]
            said += _uncounted(seen.covered, noun)
    elif not trials:
        status, said = "not measured", [seen.absent or wording.absent]
        if rule.metrics:  # What was asked for by name can't pass by being absent.
            status, kind = "inconclusive", "inconclusive"
    else:
        none = f"None of {_many(trials, noun)} {wording.does.partition(':')[0]}."
        if wording.verdict == "leaks":
            none = f"No leak in {_many(trials, noun)}."
        first = f"{count}, which is tolerated." if faulty else none
        said = [first, _at_most(bound), *_uncounted(seen.covered, noun)]
    if seen.accepted:
        said.append(f"Accepted remnants, in {_many(len(seen.accepted), noun)}, don't count.")
    return Finding(
        condition,
        metric,
        parser,
        status,
        " ".join(filter(None, said)),
        _examples(shown),
        pairs=independent if bounded else trials or None,
        upper_bound=bound,
        accepted=len(seen.accepted),
        kind=kind,
    )


def _many(count: int, plural: str) -> str:
    return f"1 {plural[:-1]}" if count == 1 else f"{count} {plural}"


def _at_most(bound: float | None) -> str:
    return "" if bound is None else f"The rate is at most {100 * bound:.3g}%, with 95% confidence."


def _too_few(hits: int, trials: int, effect: float, noun: str, rule: Rule) -> str:
    remedy = "Raise --pairs." if noun == "pairs" else "Run more, or raise --max-leak."
    return (
        f"{trials} scored {f'{noun[:-1]} is' if trials == 1 else f'{noun} are'} too few to show a "
        f"rate within {100 * rule.max_leak:g}%: "
        f"{round(effect * pairs_needed(round(hits / effect), rule.max_leak))} are needed. {remedy}"
    )


def _uncounted(covered: Sequence[Covered], noun: str) -> Iterator[str]:
    if by_chance := sum(each.by_chance for each in covered):
        yield (
            f"In {_many(by_chance, noun)} the clean world had the target too, so no leak could "
            "show: it can be guessed, or the worlds share a store."
        )
    for why, number in sum((Counter(each.uncounted) for each in covered), Counter[str]()).items():
        yield f"Not counted, {_many(number, noun)}: {UNCOUNTED[why]}."


def _gaps(gaps: Sequence[Gap], noun: str) -> Iterator[str]:
    """Say a few gaps of each code, and how many trials each is in."""
    by_code: dict[str, dict[Gap, set[str]]] = defaultdict(lambda: defaultdict(set))
    for gap in gaps:
        by_code[gap.code][replace(gap, trial="")].add(gap.trial)
    for alike in by_code.values():
        for gap, trials in islice(alike.items(), EXAMPLES):
            yield f"In {len(trials)} {noun}: {gap_text(gap)}" if len(trials) > 1 else gap_text(gap)
        if len(alike) > EXAMPLES:
            yield f"There are {len(alike) - EXAMPLES} more such gaps."


def _examples(seen: Sequence[Fault | Gap]) -> tuple[str, ...]:
    """Name the first few trials, each with its first place."""
    examples: dict[str, str] = {}
    for each in seen:
        if len(examples) == EXAMPLES:
            break
        if isinstance(each, Fault):
            examples.setdefault(each.trial, where(each))
        elif each.trial:
            examples.setdefault(each.trial, each.detail or each.place.name)
    return tuple(": ".join(filter(None, example)) for example in examples.items())


def _left_out(seen: dict[tuple[str, str | None], _Seen]) -> Iterator[str]:
    for (metric, _), own in seen.items():
        if own.left_out:
            yield f"Left out, though it fails: {metric}, as in {_examples(own.left_out)[0]}."


def _left_out_by(rule: Rule) -> Iterator[str]:
    if rule.metrics:
        yield f"Only these were judged: {', '.join(rule.metrics)}."
    if rule.client_only:
        yield "With --client-only, a server's own files did not have to be searched."
    if rule.skips:
        yield f"Skipped: {', '.join(rule.skips)}."


def _accepted(accepted: Sequence[Accepted]) -> Iterator[str]:
    by_entry: dict[Accept, list[str]] = defaultdict(list)
    for each in accepted:
        name = f"{each.place.name} ({each.code or each.place.kind})"
        by_entry[each.entry].append(name if each.place.name else each.code)
    for entry, names in by_entry.items():
        some = sorted(names)[:_PLACES_NAMED]
        if len(names) > len(some):
            some.append(f"and {len(names) - len(some)} more places")
        yield f"Accepted until {entry.expires}, in {entry.layer}: {'; '.join(some)}. {entry.reason}"


def _order(metric: str) -> int:
    return _ORDER.get(metric, len(_ORDER))


def _distinct(groups: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(groups)))
