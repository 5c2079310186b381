"""The command: it starts the engine, and hands its events to the screen, store and files."""

import logging
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import msgspec
from msgspec.structs import replace

from adb.analysis.checking import judge_runs
from adb.analysis.rule import counts, rule_of
from adb.common import loops
from adb.common.options import fields, listed
from adb.common.passwords import without_passwords
from adb.common.scratch import scratch_folder
from adb.config import RunConfig, ScanConfig, VerifyConfig
from adb.engine.corpora import corpora
from adb.engine.plan import shard_of
from adb.engine.runs import labels_of
from adb.errors import InputError
from adb.inference.discovery import Models, with_models
from adb.report.junit import write_junit
from adb.report.markdown import write_summary
from adb.runs.pipeline import noting_failure
from adb.schemas.base import digest
from adb.schemas.dossier import Dossier
from adb.schemas.history import Failure, Trial
from adb.schemas.judgement import Judgement, Rule
from adb.schemas.run import NO_MODEL, TrialPlan
from adb.store.trials import TrialRun, open_run
from adb.verification.choosing import read_history
from adb.verification.engine import Event, Planned, Ran, run_job
from adb.verification.harness import Job, open_harness
from adb.verification.judging import without_ids
from adb.verification.shrinking import rank_of
from adb.verification.subjects import Target, find_target, stores_of

log = logging.getLogger(__name__)

# What a failure needs in order to happen again, beside the memory and the steps.
_SETUP = (
    *("config", "python", "search", "checkpoint", "client_only", "accept", "skip", "settle"),
    *("within", "reopen", "replies", "memory_llm", "embedder", "embedder_model", "server"),
    *("model", "timeout", "disposable"),
)
# A run that these narrow must not stand in for a wider one.
_SCOPE = ("scenario", "deletion", "config", "dossiers", "split")
_PLAN = (*_SETUP, *_SCOPE, "pairs", "histories", "max_leak")


def verify(config: VerifyConfig, **rule_flags: Any) -> Judgement:
    """`rule_flags` are those of `adb check` that `adb verify` lacks."""
    db, report, junit = Path(config.db), Path(config.report), Path(config.junit)
    summary = [] if config.summary is None else [Path(config.summary)]
    if len({each.resolve() for each in (db, report, junit, *summary)}) < 3 + len(summary):
        raise InputError("--db, --report, --junit and --summary must be different files.")
    if config.replay is not None:
        # One history says nothing of the rest, so it takes no earlier run's place.
        with scratch_folder() as folder:
            return _run(attrs.evolve(config, db=folder / db.name), rule_flags)[0]
    remove_outputs(report, junit, *summary)
    with noting_failure(db, listed(config.memory)):
        judgement, run_id = _run(config, rule_flags)
    write_junit(judgement, junit)
    if summary:
        write_summary(judgement, *summary)
    from adb.report.document import report as page_of
    from adb.report.document import save_report

    save_report(page_of(db, run=run_id), report, private=config.show_secrets)
    return judgement


def remove_outputs(*paths: Path) -> None:
    """If the run can't start, an earlier pass must not be taken for today's."""
    for path in paths:
        if path.is_file():
            path.unlink()


def require_disposable(config: ScanConfig | RunConfig, wide: Sequence[str]) -> None:
    """Refuse paired worlds whose erasure could destroy data that they did not write."""
    names = ("config", "python", "search", "checkpoint", "settle", "timeout", "db")
    own = VerifyConfig(deletion=wide, **{name: getattr(config, name) for name in names})

    async def look(target: Target) -> None:
        async with open_harness(Job(own, Rule(), target), None) as harness:
            await harness.require_safety(or_else="drop --deletion")

    for target in (find_target(name, own) for name in listed(config.memory)):
        if target.may_share:
            loops.run(partial(look, target))


def _run(config: VerifyConfig, rule_flags: dict[str, Any]) -> tuple[Judgement, str]:
    if not (names := listed(config.memory)):
        raise InputError("Name the memory to test with --memory, such as --memory FILE.py:Class.")
    index, shards = shard_of(config.shard)
    if listed(config.search) and (config.ray is not None or shards > 1):
        raise InputError(
            "With --search, the histories take turns on the stores, so they can't be spread over "
            "--ray or --shard."
        )
    labels, (sources, _) = labels_of(config), stores_of(config)
    replay = None if config.replay is None else read_history(Path(config.replay))
    targets = [find_target(name, config) for name in names]
    rule = rule_of(
        max_leak=config.max_leak,
        accept=config.accept,
        skip=config.skip,
        client_only=config.client_only,
        **rule_flags,
    )
    dossiers = _dossiers(config)
    jobs = [
        Job(config, rule, target, dossiers, replay, (index - 1, shards), prefix)
        for target, prefix in zip(targets, _prefixes(names), strict=True)
    ]
    scope = " ".join(_flags(config, _SCOPE))
    plan = TrialPlan(
        "verify", {t.name: t.version for t in targets}, config.seed, index, shards, scope
    )
    passwords = [each for source in sources for each in source.passwords]
    flags = without_passwords(" ".join(_flags(config, _PLAN)), passwords)
    plan_digest = digest([flags, [each.digest for each in targets], dossiers])

    async def work(models: Models | None) -> str:
        model = models.audited.server.model if models else NO_MODEL

        def start(event: Planned) -> TrialRun:
            details: dict[str, Any] = {"labels": labels, "stores": event.stores, "model": model}
            return stack.enter_context(
                open_run(Path(config.db), plan, rule, digest=plan_digest, **details)
            )

        with ExitStack() as stack:
            recorder = _Recorder(config, rule, passwords, start)
            for job in jobs:
                if config.ray is None:
                    await run_job(job, models, recorder)
                else:
                    from adb.verification.spreading import run_on_ray

                    await run_on_ray(job, recorder)
            assert recorder.run
            recorder.run.finish()
            return recorder.run.id

    run_id = with_model_of(config, work)
    return judge_runs(Path(config.db), [run_id]), run_id


def with_model_of(config: VerifyConfig, work: Callable[[Models | None], Any]) -> Any:
    if config.has_model:
        return with_models(config.for_the_model(), work, "The memory's LLM is")
    if config.request is not None or config.max_calls:
        raise InputError("--request and --max-calls are for a model, and none is asked.")
    return loops.run(lambda: work(None))


class _Recorder:
    """Stores each trial, shows progress, and says each kind of failure as soon as it is seen."""

    def __init__(
        self,
        config: VerifyConfig,
        rule: Rule,
        passwords: Sequence[str],
        start: Callable[[Planned], TrialRun],
    ) -> None:
        self.run: TrialRun | None = None
        self._config, self._rule, self._passwords, self._start = config, rule, passwords, start
        self._done = self._total = 0
        self._said: set[tuple[str, str]] = set()
        self._causes: set[str] = set()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Planned):
            if self.run is None:
                self.run = self._start(event)
                if self.run.trials:
                    log.info("Resuming run %s.", self.run.id)
            event.reuse(self.run.trials, self._rule)
            self._total += len(set(event.histories) - set(event.done))
            return
        assert self.run
        if isinstance(event, Ran):
            self.run.add(event.trial)
            self._announce(event.trial)
            self._done += 1
            if self._config.progress:
                self._config.progress(self._done, max(self._total, self._done))
        else:
            self.run.add(replace(event.trial, failures=tuple(self._saved(event.trial.failures))))

    def _announce(self, trial: Trial) -> None:
        for outcome in trial.outcomes:
            faults = [each for each in outcome.faults if counts(each, self._rule)]
            memory, erasure = outcome.condition["memory"], outcome.condition["deletion"]
            if faults and (memory, erasure) not in self._said:
                self._said.add((memory, erasure))
                log.info(
                    "Failed: %s, in %s (%s).", erasure, min(faults, key=rank_of).metric, trial.id
                )

    def _saved(self, failures: Sequence[Failure]) -> Iterator[Failure]:
        """Write each failure's history, and give it the command that runs that."""
        config, of_other_parts = self._config, set(self._causes)
        for failure in failures:
            if not (history := failure.history).steps:
                yield failure
                continue
            # Another Ray worker may have found it too, with another kind of item.
            signs = sorted({(each.metric, without_ids(each.place)) for each in failure.faults})
            cause = digest([failure.memory, [step.operation for step in history.steps], signs])
            if cause in of_other_parts:
                continue
            self._causes.add(cause)
            name = digest([failure.memory, history.steps])[:8]
            if (path := config.replay) is None:
                last = history.steps[(failure.missed_by or len(history.steps)) - 1]
                stem = "".join(each for each in last.operation if each.isalnum() or each == "_")
                path = Path(config.failures, f"{stem}-{name}.json")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(msgspec.json.format(msgspec.json.encode(history)) + b"\n")
            needs = ["dossiers", "split"] if any(step.dossier for step in history.steps) else []
            words = ["adb", "verify", "--memory", failure.memory, "--replay", str(path)]
            words += _flags(config, [*_SETUP, *needs])
            masked = (without_passwords(word, self._passwords) for word in words)
            yield replace(failure, command=shlex.join(masked))


def _flags(config: VerifyConfig, names: Sequence[str]) -> Iterator[str]:
    """Give the words of these flags, where they are not at their defaults."""
    for field in (fields(VerifyConfig)[name] for name in names):
        for value in listed(getattr(config, field.name)):
            if value != field.default:
                yield from [field.flag] if field.kind is bool else [field.flag, str(value)]


def _dossiers(config: VerifyConfig) -> list[Dossier]:
    if config.split and config.dossiers is not None:
        raise InputError("Give --split or --dossiers, not both.")
    named = listed(config.split) if config.dossiers is None else Path(config.dossiers)
    return [each for corpus in corpora(named, config.pairs, 0, None) for each in corpus.dossiers]


def _prefixes(names: Sequence[str]) -> list[str]:
    return [f"{number}." for number in range(1, len(names) + 1)] if names[1:] else [""]
