"""Which run a command is: a new one, or one that it resumes."""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version

from msgspec.structs import replace

from adb.audit.plan import Arm
from adb.inference.models import Models
from adb.schemas.base import digest
from adb.schemas.run import Options, Planned, Run


def planned(arm: Arm, models: Models) -> Planned:
    client, server = models.audited, models.audited.server
    # The same checkpoint answers differently under another engine or quantisation.
    options: Options = {"max_tokens": client.max_tokens, "dialect": server.dialect}
    if server.weights:
        options["weights"] = server.weights
    if arm.policy.asks_llm and models.chooser is not client:
        chooser = models.chooser.server
        options["policy_model"] = "@".join(filter(None, [chooser.model, chooser.revision]))
    condition = replace(arm.condition, options=arm.condition.options | options)
    id = digest([server.model, server.revision, condition])[:12]
    return Planned(id, condition, len(arm.corpus.dossiers))


def find_run(arms: Sequence[Arm], models: Models, earlier: Sequence[Run]) -> Run:
    """Without a revision a model may have changed, so a finished run is then not reused."""
    server, address = models.audited.server, models.audited.http.address.root
    conditions = tuple(planned(arm, models) for arm in arms)
    # Resuming rewrites a run's transcripts, so only the version that started it may.
    adb_version = version("afterdeletebench")
    sizes = sorted((each.id, each.pairs) for each in conditions)
    plan_digest = digest([sizes, server.revision or address, adb_version])

    same = [run for run in earlier if run.plan_digest == plan_digest]
    if same and (all(client.server.revision for client in models) or not same[-1].finished):
        return replace(same[-1], conditions=conditions, finished=False)
    return Run(
        id=uuid.uuid4().hex[:12],
        plan_digest=plan_digest,
        model=server.model,
        revision=server.revision,
        server=address,
        server_version=server.version,
        adb_version=adb_version,
        started_at=datetime.now(UTC),
        conditions=conditions,
    )
