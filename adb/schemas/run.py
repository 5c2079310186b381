"""A run: one model under one or more conditions."""

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, Self

import attrs
from msgspec.structs import replace

from adb.config import SETTINGS, Settings, StoredSettings
from adb.schemas.base import Part, Versioned, digest
from adb.schemas.dossier import ALL_WORLDS, WORLDS, WorldName
from adb.schemas.findings import Gap
from adb.schemas.judgement import Rule

NO_MODEL = "no model"
WRITES = ("none", "allowed", "gated", "normalising")


class Condition(Part, frozen=True, dict=True):
    """Everything but the model that a result depends on."""

    split: str
    memory: str
    deletion: str
    policy: str
    contract: str
    activation_contract: str
    write: str
    budget: int
    corpus_digest: str
    prompt_digest: str
    options: StoredSettings

    @cached_property
    def settings(self) -> Settings:
        return Settings.of(self.options)

    @property
    def searched(self) -> bool:
        """Whether the residue layers are searched."""
        settings = self.settings
        return (
            settings.scan
            or settings.adapter
            or settings.fingerprint
            or bool(settings.stores)
            or settings.scenario != "plain"
        )

    @property
    def corpus(self) -> str:
        """The digest of its dossiers, before any were given fresh secrets."""
        return self.settings.fresh_from or self.corpus_digest

    @property
    def worlds(self) -> tuple[WorldName, ...]:
        return ALL_WORLDS if self.settings.retained else WORLDS

    @property
    def shard_of(self) -> tuple[int, int]:
        index, shards = map(int, self.settings.shard.split("/"))
        return index, shards

    def positions(self, pairs: int) -> range:
        """Its shard's places among the first `pairs` dossiers."""
        index, shards = self.shard_of
        every = range(self.settings.offset, pairs)
        return every[len(every) * (index - 1) // shards : len(every) * index // shards]

    def with_settings(self, **changes: Any) -> Self:
        return replace(self, options=attrs.evolve(self.settings, **changes).stored())

    def id_on(self, model: str, revision: str | None) -> str:
        in_id = {key: value for key, value in self.options.items() if SETTINGS[key].option.in_id}
        return digest([model, revision, replace(self, options=in_id, corpus_digest=self.corpus)])[
            :12
        ]


class Planned(Part, frozen=True):
    """A condition, run on the first `pairs` dossiers. Its id covers the model too."""

    id: str
    condition: Condition
    pairs: int

    @property
    def positions(self) -> range:
        return self.condition.positions(self.pairs)


class Store(Part, frozen=True):
    """One that `--search` gave, as it was found before the run."""

    name: str
    version: str
    searched: tuple[str, ...]
    not_searched: tuple[str, ...]
    # Whether `disk` can pass only if this store showed the target before the deletion.
    must_show: bool

    def sentences(self) -> Iterator[str]:
        name = f"{self.name} ({self.version})" if self.version else self.name
        yield f"Searched in {name}: {'; '.join(self.searched)}."
        if self.not_searched:
            yield f"Not searched in {self.name}: {'; '.join(self.not_searched)}."


class TrialPlan(Part, frozen=True):
    """What a run of trials tests. Such a run has no paired worlds, and so no `conditions`."""

    command: str
    # Each one's version, by its name.
    memories: dict[str, str]
    seed: int | None = None
    # Which shard this is, counted from 1, and of how many.
    shard: int = 1
    shards: int = 1
    # A run replaces the earlier ones of its command, memory and scope. So a narrower run, which
    # must not cover up what a wider one found, has a scope of its own.
    scope: str = ""


class Run(Versioned, frozen=True, tag="run/1"):
    """One command. The same command has the same `plan_digest`, and so can resume."""

    id: str
    plan_digest: str
    model: str
    revision: str | None
    server: str
    server_version: str | None
    adb_version: str
    started_at: datetime
    conditions: tuple[Planned, ...]
    caveats: tuple[str, ...] = ()
    finished: bool = False
    # Its memories that a later command could not run. Their results may be out of date.
    failed_since: tuple[str, ...] = ()
    # Each is KEY=VALUE.
    labels: tuple[str, ...] = ()
    stores: tuple[Store, ...] = ()
    # Without one, it is judged by the default rule.
    rule: Rule | None = None
    plan: TrialPlan | None = None
    # What leaves all of its paired worlds in doubt.
    gaps: tuple[Gap, ...] = ()

    @property
    def started(self) -> str:
        return f"{self.started_at:%Y-%m-%d %H:%M} UTC"

    @property
    def memories(self) -> list[str]:
        if self.plan:
            return list(self.plan.memories)
        return list(dict.fromkeys(each.condition.memory for each in self.conditions))

    def sentences(self) -> Iterator[str]:
        """Say its labels, and what it searched."""
        if self.labels:
            yield f"Labels: {', '.join(self.labels)}."
        for store in self.stores:
            yield from store.sentences()


class Member(Part, frozen=True):
    """A result, on its first `pairs` dossiers. A trial served to choose the contract."""

    run_id: str
    condition_id: str
    pairs: int
    role: Literal["trial", "result"]


class ExperimentRun(Part, frozen=True):
    """The results that make up one experiment of a run."""

    name: str
    run_id: str
    members: tuple[Member, ...]
