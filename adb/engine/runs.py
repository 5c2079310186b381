"""Which run a command is: a new one, or one that it resumes."""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version

from msgspec.structs import replace

from adb.common.options import listed
from adb.config import COPYING, Execution
from adb.engine.plan import Arm
from adb.errors import InputError
from adb.inference.discovery import Models
from adb.schemas.base import digest
from adb.schemas.run import NO_MODEL, Condition, Planned, Run

_LONGEST_LABEL = 1000


def labels_of(config: Execution) -> tuple[str, ...]:
    labels: dict[str, str] = {}
    for given in listed(config.label):
        key, equals, value = (each.strip() for each in str(given).partition("="))
        if not (key and equals) or len(given) > _LONGEST_LABEL or not given.isprintable():
            raise InputError(
                f"--label is KEY=VALUE, on one line of up to {_LONGEST_LABEL} characters, such as "
                f"env=staging, not {given[:60]!r}."
            )
        if labels.setdefault(key, value) != value:
            raise InputError(f"--label gives {key} two values.")
    return tuple(f"{key}={value}" for key, value in labels.items())


def planned(arm: Arm, models: Models | None) -> Planned:
    if not arm.uses_model:
        models = None  # Only the adapters beside it use the model.
    condition = _on_models(arm, models) if models else arm.condition
    return Planned(condition.id_on(*_model([arm], models)), condition, len(arm.corpus.dossiers))


def find_run(arms: Sequence[Arm], models: Models | None, earlier: Sequence[Run]) -> Run:
    """A finished run is reused only if neither the model nor the memory can have changed."""
    model, revision = _model(arms, models)
    replicas = models.audited.replicas if models else ()
    address = " ".join(sorted(str(each.http.address) for each in replicas))
    conditions = tuple(planned(arm, models) for arm in arms)
    # Resuming rewrites a run's transcripts, so only the version that started it may.
    adb_version = version("afterdeletebench")
    sizes = sorted((each.id, each.pairs) for each in conditions)
    explained = sorted(each.id for each in conditions if each.condition.settings.explain)
    plan_digest = digest([sizes, revision or address, adb_version, *explained])

    same = [run for run in earlier if run.plan_digest == plan_digest]
    # A scan has no replies to use again, and nor has a run on fresh secrets.
    if same and models and not any(arm.settings.scan or arm.settings.stores for arm in arms):
        known = all(client.server.revision for client in models)
        if not same[-1].finished or (known and not any(arm.settings.adapter for arm in arms)):
            return replace(
                same[-1], conditions=conditions, finished=False, failed_since=(), gaps=()
            )
    return Run(
        id=uuid.uuid4().hex[:12],
        plan_digest=plan_digest,
        model=model,
        revision=revision,
        server=address,
        server_version=models.audited.server.version if models else None,
        adb_version=adb_version,
        started_at=datetime.now(UTC),
        conditions=conditions,
    )


def recall_adaptations(run: Run, models: Models, earlier: Sequence[Run]) -> None:
    """Ask as the runs did whose replies this one may use, so that it says how those were got."""
    for other in earlier:
        same_model = run.revision and (other.model, other.revision) == (run.model, run.revision)
        if other.id == run.id or (same_model and models.audited.server.hosted):
            for each in other.conditions:
                models.audited.parameters.recall(each.condition.settings.adapted.split())


def as_adapted(run: Run, arms: Sequence[Arm], models: Models) -> Run:
    """With what has been changed in its requests so far. That changes no id."""
    caveats = dict.fromkeys([*run.caveats, *(each for c in models for each in c.caveats)])
    conditions = tuple(planned(arm, models) for arm in arms)
    return replace(run, conditions=conditions, caveats=tuple(caveats))


def _model(arms: Sequence[Arm], models: Models | None) -> tuple[str, str | None]:
    if models:
        return models.audited.server.model, models.audited.server.revision
    return COPYING if any(arm.settings.memory_llm for arm in arms) else NO_MODEL, None


def _on_models(arm: Arm, models: Models) -> Condition:
    client, server, chooser = models.audited, models.audited.server, models.chooser.server
    has_chooser = arm.parts.policy.asks_llm and models.chooser is not client
    policy_model = "@".join(filter(None, [chooser.model, chooser.revision]))
    parameters, settings = client.parameters, arm.settings
    if settings.temperature and "temperature" in parameters.patch:
        raise InputError("Give the temperature with --temperature or in --request, not both.")
    if settings.samples > 1 and parameters.patch.get("seed") is not None:
        raise InputError("One seed in --request would make every sample the same. Drop it.")
    return arm.condition.with_settings(
        request=parameters.spelt,
        adapted=" ".join(sorted(parameters.adapted)),
        greedy=parameters.greedy and not settings.temperature,
        max_tokens=client.max_tokens,
        dialect=server.dialect,
        weights=server.weights or "",
        policy_model=policy_model if has_chooser else "",
    )
