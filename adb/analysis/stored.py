"""Which stored runs of trials are judged, and what the store itself knows to be missing."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, cast

from msgspec.structs import replace

from adb.schemas.findings import Gap, Outcome
from adb.schemas.history import Trial, identity_of
from adb.schemas.run import Run, TrialPlan
from adb.schemas.score import Identity
from adb.store.reader import Reader


class Tested(NamedTuple):
    """A run of trials, with its other shards, on the memories that no later run has tested."""

    run: Run
    plan: TrialPlan
    trials: list[Trial]

    def of_memory(self, memory: str) -> list[Trial]:
        return [_only(trial, [memory]) for trial in self.trials]


def latest_trials(reader: Reader, run_ids: Collection[str] = ()) -> list[Tested]:
    """Return the named runs of trials, or else the latest for each command, scope and memory."""
    runs = [(run, run.plan) for run in reader.runs() if run.plan]
    latest = {(p.command, p.scope, name): run.id for run, p in runs for name in p.memories}
    found = []
    for run, plan in runs:
        memories = [
            name for name in plan.memories if latest[plan.command, plan.scope, name] == run.id
        ]
        if run_ids:
            memories = list(plan.memories) if run.id in run_ids else []
        if memories:
            shards = {
                other.shard: each
                for each, other in [*runs, (run, plan)]
                if each.plan_digest == run.plan_digest
                and other.shards == plan.shards
                and replace(other, shard=plan.shard) == plan
            }
            trials = [t for each in shards.values() for t in _trials(reader, each, plan, memories)]
            whole = _whole_run(run, plan, list(shards.values()), memories, trials)
            found.append(Tested(run, plan, [*trials, whole]))
    return found


def _trials(reader: Reader, run: Run, plan: TrialPlan, memories: Sequence[str]) -> Iterator[Trial]:
    for trial in reader.trials(run.id):
        kept = _only(trial, memories)
        yield replace(kept, outcomes=tuple(_of_run(each, run, plan) for each in kept.outcomes))


def _only(trial: Trial, memories: Collection[str]) -> Trial:
    """Take out what a trial showed of other memories."""
    outcomes = tuple(each for each in trial.outcomes if each.condition["memory"] in memories)
    coverage = trial.coverage if trial.coverage and trial.coverage.memory in memories else None
    if trial.outcomes and not (outcomes or coverage):
        return Trial(trial.id)
    failures = tuple(each for each in trial.failures if each.memory in memories)
    return replace(trial, outcomes=outcomes, coverage=coverage, failures=failures)


def _of_run(outcome: Outcome, run: Run, plan: TrialPlan) -> Outcome:
    """Add what only the run knows."""
    options = dict(outcome.condition["options"])
    if versions := plan.memories.get(outcome.condition["memory"]):
        options["versions"] = versions
    about = {"run_id": run.id, "model": run.model, "options": options}
    condition = cast(Identity, {**outcome.condition, **about})
    return replace(outcome, condition=condition, started_at=run.started)


def _whole_run(
    run: Run, plan: TrialPlan, shards: Sequence[Run], memories: Sequence[str], trials: list[Trial]
) -> Trial:
    """Give each memory's first condition the gaps and notes of the run as a whole."""
    conditions = [each.condition for trial in trials for each in trial.outcomes]
    outcomes = []
    for memory in memories:
        gaps = []
        if not all(each.finished for each in shards):
            gaps.append(Gap("unfinished"))
        if len(shards) < plan.shards:
            gaps.append(Gap("missing-shards", detail=f"{len(shards)} of its {plan.shards}"))
        if any(memory in each.failed_since for each in shards):
            gaps.append(Gap("out-of-date"))
        first = next((each for each in conditions if each["memory"] == memory), identity_of(memory))
        outcome = Outcome(first, gaps=tuple(gaps), notes=tuple(run.sentences()))
        outcomes.append(_of_run(outcome, run, plan))
    return Trial("", tuple(outcomes))
