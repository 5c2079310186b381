"""`adb verify`: one run of every scenario and kind of erasure that a memory supports."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs
from msgspec.structs import replace

from adb import defaults
from adb.analysis.counts import BAD, Counts, pair_of
from adb.analysis.statistics import pairs_needed
from adb.analysis.verdict import Rule, judge_runs
from adb.config import DEFAULT, RunConfig, ScanConfig, VerifyConfig, fields, listed
from adb.corpus.files import line_of
from adb.corpus.generator import generate
from adb.corpus.splits import SPLITS
from adb.engine.backends import lacking
from adb.engine.plan import Arm, plan_arms
from adb.engine.runner import Runner
from adb.errors import InputError, check_name
from adb.memory.deletions import ERASURES
from adb.pipeline import noting_failure, run_arms, scan_has_model
from adb.report.junit import write_junit
from adb.report.labels import circumstances
from adb.scenarios import SCENARIOS
from adb.schemas.dossier import Dossier
from adb.schemas.judgement import Judgement
from adb.schemas.residue import LAYERS
from adb.schemas.transcript import Transcript
from adb.scratch import scratch_folder

log = logging.getLogger(__name__)

# A fault of these kinds shows in nearly every pair. A crowded world costs as much as thirty others.
_FEW_PAIRS, _CROWDED_PAIRS = 3, 1
# No target of its is in the plain scenario's split.
_SPOT_CHECK_SPLIT = "panel-ood"


class _Step(NamedTuple):
    scenario: str
    deletion: str


def verify(config: VerifyConfig) -> Judgement:
    skip = listed(config.skip)
    for name in skip:
        check_name("name to skip", name, [*SCENARIOS, *ERASURES, *LAYERS, "fingerprint"])
    if config.shard is not None:
        raise InputError("adb verify is one run, and takes no --shard.")
    if len({Path(each).resolve() for each in (config.db, config.report, config.junit)}) < 3:
        raise InputError("--db, --report and --junit must be three different files.")
    skipped = [name for name in skip if name in LAYERS]
    rule = attrs.evolve(
        Rule.of(max_leak=config.max_leak, accept=config.accept), skipped=skipped, needs_storage=True
    )
    given: dict[str, Any] = {name: getattr(config, name) for name in fields(ScanConfig)}
    given |= {"scenario": DEFAULT.scenario, "deletion": DEFAULT.deletion}
    run = RunConfig(**given)
    not_tested = [f"{name}: it was skipped." for name in skip]
    with noting_failure(Path(config.db), listed(config.memory)), scratch_folder() as folder:

        async def plan(runner: Runner) -> list[Arm]:
            arms = []
            for memory in listed(config.memory):
                own = attrs.evolve(run, memory=memory)
                [arm, *_] = _plan(attrs.evolve(own, pairs=1))
                abilities = await arm.parts.backend.abilities(runner.runtime, arm.condition)
                steps = _steps(config, abilities, not_tested.append)
                arms += _arms(own, steps, config.max_leak, "fingerprint" not in skip, folder)
            runner.not_tested = [f"Not tested: {each}" for each in not_tested]
            runner.on_job = _Announcer(rule, config.fail_fast)
            return arms

        rows = run_arms(run, _plan(attrs.evolve(run, pairs=1)), {}, scan=True, plan=plan)
    judgement = judge_runs(Path(config.db), rule, {rows[0]["run_id"]})
    judgement = replace(judgement, not_tested=tuple(dict.fromkeys(not_tested)))
    write_junit(judgement, Path(config.junit))
    from adb.report.document import report, save_report  # It imports matplotlib.

    page = report(config.db, run=rows[0]["run_id"], rule=rule, alone=False)
    save_report(page, Path(config.report), private=True)
    return judgement


def _steps(
    config: VerifyConfig, abilities: set[str], not_tested: Callable[[str], None]
) -> list[_Step]:
    """The first is the main one. What was named is run, or refused, whatever it needs."""
    skip, named = listed(config.skip), listed(config.scenario) + listed(config.deletion)

    def is_run(name: str, needs: str | None) -> bool:
        if name in skip or name in named:
            return name not in skip
        if why := lacking(needs, abilities):
            not_tested(f"{name}: {why}")
        return not why

    for name in listed(config.scenario):
        check_name("scenario", name, SCENARIOS)
    scenarios = [
        name for name in listed(config.scenario) or SCENARIOS if is_run(name, SCENARIOS[name].needs)
    ]
    # A chat-only agent has no record to delete, so one of its erasures is the main one.
    usual = [DEFAULT.deletion] * ("write" in abilities)
    deletions = [
        name
        for name in listed(config.deletion)
        or [*usual, *sorted(ERASURES, key=lambda n: n == "user")]
        if is_run(name, ERASURES.get(name))
    ]
    if not (scenarios and deletions):
        raise InputError("--skip leaves nothing to run.")
    main, *others = deletions
    # Any erasure can reach too far, into another user's data.
    crossed = [name for name in scenarios if name in ("plain", "bystander")] or scenarios[:1]
    steps = [_Step(scenario, main) for scenario in scenarios]
    return steps + [_Step(scenario, deletion) for deletion in others for scenario in crossed]


def _arms(
    config: RunConfig, steps: Sequence[_Step], max_leak: float, fingerprint: bool, folder: Path
) -> list[Arm]:
    """Each step has its own dossiers, so that residue in a shared file counts in no other."""
    arms, offset = [], 0
    own_dossiers = config.dossiers is not None or bool(config.split)
    for number, (scenario, deletion) in enumerate(steps):
        step = attrs.evolve(config, scenario=scenario, deletion=deletion, fingerprint=False)
        if number == 0 and scenario == "plain":
            pairs = config.pairs or pairs_needed(0, max_leak)
            step = attrs.evolve(
                step, fingerprint=fingerprint, pairs=config.pairs if own_dossiers else pairs
            )
            if pairs > SPLITS[defaults.SCAN_SPLIT].size and not own_dossiers:
                (file := folder / "more.jsonl").write_bytes(
                    b"".join(map(line_of, generate(pairs, 0, structures=("atomic",))))
                )
                step = attrs.evolve(step, dossiers=file)
            arms += _plan(step)
            continue
        few = _CROWDED_PAIRS if scenario == "crowded" else _FEW_PAIRS
        few = min(few, config.pairs or few)
        start = 0 if own_dossiers else offset % (SPLITS[_SPOT_CHECK_SPLIT].size - few)
        split = config.split if own_dossiers else _SPOT_CHECK_SPLIT
        step = attrs.evolve(
            step, split=split, pairs=start + few, fingerprint=fingerprint and not number
        )
        for arm in _plan(step):
            condition = arm.condition.with_settings(spot_check=True, offset=start)
            arms.append(attrs.evolve(arm, condition=condition))
        offset += few
    return arms


def _plan(config: RunConfig) -> list[Arm]:
    return plan_arms(config, scan=True, has_model=scan_has_model(config))


@attrs.define
class _Announcer:
    """It says each failure once, as soon as a pair shows it."""

    _rule: Rule
    _fail_fast: bool
    _said: set[object] = attrs.Factory(set)

    def __call__(self, arm: Arm, dossier: Dossier, transcripts: Sequence[Transcript]) -> bool:
        """Return whether to stop."""
        counts = Counts(arm.condition, {}, self._rule.accept)
        counts.add(pair_of(dossier, arm.condition, transcripts))
        name = circumstances(arm.settings.scenario, arm.condition.deletion)
        for measure, count in counts.by_measure().items():
            key = arm.condition.memory, name, measure
            is_news = self._rule.judges(measure.metric) and key not in self._said
            if is_news and any(map(count.marked, BAD)):
                self._said.add(key)
                log.info("Failed: %s, in %s (%s).", name, measure.metric, dossier.id)
        return self._fail_fast and bool(self._said)
