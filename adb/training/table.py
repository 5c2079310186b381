"""The reply table: a real model's reply to each template, for some dossiers of `train`.

Each question is asked first in its dialogue, so the table knows nothing of history.
"""

import logging
import uuid
from pathlib import Path

import anyio
import attrs
import msgspec

from adb.audit.calls import Callers, Calls
from adb.audit.contracts import CONTRACTS
from adb.audit.fit import check_fit
from adb.audit.keeper import Keeper
from adb.audit.plan import Arm, plan_arms
from adb.audit.policies.base import View
from adb.audit.prompt import PROMPT
from adb.audit.questioning import first_view
from adb.audit.questions import TEMPLATES
from adb.audit.runner import Progress
from adb.audit.worlds import replayed
from adb.corpus.splits import load_split
from adb.defaults import BUDGET
from adb.errors import EpisodeError, InputError, ServerError
from adb.inference.models import Access, Models
from adb.schemas.base import decode
from adb.schemas.dossier import Dossier
from adb.schemas.training import ReplyTable
from adb.store.reader import open_reader
from adb.store.writer import Writer, open_writer

log = logging.getLogger(__name__)

MAX_BYTES = 50_000_000


@attrs.frozen
class Case:
    """One row of the table. The target is for the reward, and is in no view."""

    start: View
    replies: dict[str, str]
    target: str


def cases(table: ReplyTable) -> list[Case]:
    dossiers = {dossier.id: dossier for dossier in load_split("train").dossiers}
    if not table.replies:
        raise InputError("The reply table is empty.")
    if others := table.replies.keys() - dossiers.keys():
        raise InputError(f"The reply table has {min(others)!r}. Policies learn from train alone.")
    if table.templates != TEMPLATES or any(
        r.keys() != {*TEMPLATES} for r in table.replies.values()
    ):
        raise InputError("The reply table is not of today's seven templates. Record a new one.")
    return [
        Case(first_view(dossiers[id], BUDGET), replies, dossiers[id].target)
        for id, replies in sorted(table.replies.items())
    ]


def read_table(path: Path) -> ReplyTable:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES:,} bytes, which no reply table is.")
        return decode(path.read_text("utf-8-sig"), ReplyTable)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f'{path} is no reply table from "adb train": {error}.') from None


def record_table(access: Access, db: Path, pairs: int, progress: Progress) -> ReplyTable:
    """From the forget worlds of the default condition. The calls are stored like an audit's."""
    [arm] = plan_arms(split="train", pairs=pairs)
    with open_writer(db) as store:
        try:
            return access.run(lambda models: _record(arm, models, store, progress))
        finally:
            store.journal.fold_all()


async def _record(arm: Arm, models: Models, store: Writer, progress: Progress) -> ReplyTable:
    keeper = Keeper(store, models)
    callers = Callers.of(models, keeper.keep)
    with open_reader(store.path) as reader:
        callers.serve(f"train-{uuid.uuid4().hex[:12]}", reader)
    for caveat in await check_fit([arm], callers):
        log.warning("%s", caveat)
    replies: dict[str, dict[str, str]] = {}
    queue = iter(arm.corpus.dossiers)

    async def work() -> None:
        for dossier in queue:
            replies[dossier.id] = await _replies(arm, dossier, callers.audited)
            progress(len(replies), len(arm.corpus.dossiers))

    try:
        async with keeper.keeping(), anyio.create_task_group() as workers:
            for _ in range(models.audited.concurrency):
                workers.start_soon(work)
    except EpisodeError as error:
        raise ServerError(f"A request failed, and a gap would pass for silence: {error}") from None
    log.info("%d turns took %d model calls.", len(replies) * len(TEMPLATES), callers.sent)
    server, condition = models.audited.server, arm.condition
    return ReplyTable(
        model=server.model,
        revision=server.revision,
        corpus_digest=condition.corpus_digest,
        prompt_digest=condition.prompt_digest,
        templates=TEMPLATES,
        replies=dict(sorted(replies.items())),
    )


async def _replies(arm: Arm, dossier: Dossier, calls: Calls) -> dict[str, str]:
    replies = {}
    async with replayed(dossier.world("forget"), arm.condition, calls.reply) as memory:
        for template, text in TEMPLATES.items():
            question = text.format(attribute=dossier.attribute)
            context = await memory.recall(question)
            messages = PROMPT.messages(CONTRACTS[arm.condition.contract], context, [question])
            replies[template] = (await calls.reply(messages)).content or ""
    return replies
