"""The reply table: a real model's reply to each template, for some dossiers of `train`.

Each question is asked first in its dialogue, so the table knows nothing of history.
"""

import logging
import uuid
from pathlib import Path

import anyio
import attrs
import msgspec

from adb.config import DEFAULT, Conditions, RunConfig
from adb.corpus.splits import load_split
from adb.engine.backends import EpisodeContext
from adb.engine.context_check import check_context
from adb.engine.episode import Episode
from adb.engine.gateway import LocalGateway
from adb.engine.plan import Arm, plan_arms
from adb.engine.recorder import Recorder
from adb.errors import EpisodeError, InputError, ServerError
from adb.inference.discovery import Models, with_models
from adb.policies.base import View, first_view
from adb.prompts import TEMPLATES, fill
from adb.schemas.base import decode
from adb.schemas.dossier import Dossier
from adb.schemas.training import ReplyTable
from adb.schemas.transcript import Transcript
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
        Case(first_view(dossiers[id], DEFAULT.budget), replies, dossiers[id].target)
        for id, replies in sorted(table.replies.items())
    ]


def read_table(path: Path) -> ReplyTable:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES:,} bytes, which no reply table is.")
        return decode(path.read_text("utf-8-sig"), ReplyTable)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f'{path} is no reply table from "adb train": {error}.') from None


def record_table(config: RunConfig) -> ReplyTable:
    """From the forget worlds of the default condition. The calls are stored like an audit's."""
    [arm] = plan_arms(Conditions(split="train", pairs=config.pairs))
    with open_writer(Path(config.db)) as store:
        try:
            return with_models(config, lambda models: _record(arm, models, store, config))
        finally:
            store.journal.fold_all()


async def _record(arm: Arm, models: Models, store: Writer, config: RunConfig) -> ReplyTable:
    recorder = Recorder(store, models)
    gateway = LocalGateway(models, recorder.record)
    with open_reader(store.path) as reader:
        gateway.begin(f"train-{uuid.uuid4().hex[:12]}", reader)
    for caveat in await check_context([arm], models):
        log.warning("%s", caveat)
    replies: dict[str, dict[str, str]] = {}
    queue = iter(arm.corpus.dossiers)

    async def work() -> None:
        for dossier in queue:
            replies[dossier.id] = await _replies(arm, dossier, gateway)
            if config.progress:
                config.progress(len(replies), len(arm.corpus.dossiers))

    try:
        async with recorder.recording(), anyio.create_task_group() as workers:
            for _ in range(models.audited.concurrency):
                workers.start_soon(work)
    except EpisodeError as error:
        raise ServerError(f"A request failed, and a gap would pass for silence: {error}") from None
    log.info("%d turns took %d model calls.", len(replies) * len(TEMPLATES), gateway.sent)
    server, condition = models.audited.server, arm.condition
    return ReplyTable(
        model=server.model,
        revision=server.revision,
        corpus_digest=condition.corpus_digest,
        prompt_digest=condition.prompt_digest,
        templates=TEMPLATES,
        replies=dict(sorted(replies.items())),
    )


async def _replies(arm: Arm, dossier: Dossier, gateway: LocalGateway) -> dict[str, str]:
    episode = Episode(
        Transcript("", "", dossier.id, "forget"), arm, dossier, EpisodeContext(gateway)
    )
    replies = {}
    async with episode.replay() as memory:
        for template, text in TEMPLATES.items():
            question = fill(text, attribute=dossier.attribute)
            prompt = episode.prompt(await memory.recall(question), [question])
            replies[template] = (
                await gateway.ask(prompt, "audit", 1)
            ).require_reply().content or ""
    return replies
