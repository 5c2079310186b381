"""Which run a command is: a new one, or one that it resumes."""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version

from msgspec.structs import replace

from adb.audit.plan import Arm
from adb.inference.client import ChatClient
from adb.inference.dialects.base import Server
from adb.schemas.base import digest
from adb.schemas.run import Options, Planned, Run


def find_run(arms: Sequence[Arm], client: ChatClient, earlier: Sequence[Run]) -> Run:
    """Without a revision the model may have changed, so a finished run is then not reused."""
    server, address = client.server, client.http.address.root
    # The same checkpoint answers differently under another engine or quantisation.
    options: Options = {"max_tokens": client.max_tokens, "dialect": server.dialect}
    if server.weights:
        options["weights"] = server.weights
    planned = []
    for arm in arms:
        condition = replace(arm.condition, options=arm.condition.options | options)
        id = digest([server.model, server.revision, condition])[:12]
        planned.append(Planned(id, condition, len(arm.corpus.dossiers)))
    # Resuming rewrites a run's transcripts, so only the version that started it may.
    adb_version = version("afterdeletebench")
    sizes = sorted((each.id, each.pairs) for each in planned)
    plan_digest = digest([sizes, server.revision or address, adb_version])

    same = [run for run in earlier if run.plan_digest == plan_digest]
    if same and (server.revision or not same[-1].finished):
        return replace(same[-1], conditions=tuple(planned), finished=False)
    return Run(
        id=uuid.uuid4().hex[:12],
        plan_digest=plan_digest,
        model=server.model,
        revision=server.revision,
        server=address,
        server_version=server.version,
        adb_version=adb_version,
        started_at=datetime.now(UTC),
        conditions=tuple(planned),
    )


def reply_scope(run: Run, server: Server) -> str:
    """Calls with the same scope and request share one reply."""
    return digest([server.model, server.weights, server.revision]) if server.revision else run.id
