"""A run: one model under one or more conditions."""

from datetime import datetime
from typing import Literal, Self

from msgspec.structs import replace

from adb.schemas.base import Part, Versioned, digest
from adb.schemas.dossier import ALL_WORLDS, WORLDS, WorldName

Options = dict[str, str | int | float | bool]

WRITES = ("none", "allowed", "gated", "normalising")
# How the copying LLM is named wherever it played a part.
COPYING = "copying LLM (scripted worst case)"
# By `--embedder`: how a result names it.
EMBEDDERS = {"hashing": "hashing (scripted)", "minilm": "all-MiniLM-L6-v2"}


class Condition(Part, frozen=True):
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
    options: Options

    @property
    def lifecycle(self) -> bool:
        return bool(self.options.get("lifecycle"))

    @property
    def utility(self) -> bool:
        """Whether the dossiers' probes are asked: retained facts and near-miss writes."""
        return bool(self.options.get("utility"))

    @property
    def scan(self) -> bool:
        """Whether no model is questioned."""
        return bool(self.options.get("scan"))

    @property
    def adapted(self) -> bool:
        """Whether the memory is an adapter, and not one of the reference memories."""
        return bool(self.options.get("adapter"))

    @property
    def searched(self) -> bool:
        """Whether the residue layers are searched."""
        return self.scan or self.adapted

    @property
    def retained(self) -> bool:
        return bool(self.options.get("retained"))

    @property
    def worlds(self) -> tuple[WorldName, ...]:
        return ALL_WORLDS if self.retained else WORLDS

    @property
    def lineage(self) -> float:
        """The share of lineage's edges that are recorded."""
        return float(self.options.get("lineage", 1))

    @property
    def echo(self) -> bool:
        return bool(self.options.get("echo"))

    @property
    def explain(self) -> bool:
        return bool(self.options.get("explain"))

    @property
    def replicate(self) -> int:
        """Which pass over the same requests this is, counting from 1."""
        return int(self.options.get("replicate", 1))

    @property
    def shard(self) -> str:
        """Which part of the dossiers is run: 2/4 is the second quarter."""
        return str(self.options.get("shard", "1/1"))

    @property
    def shard_of(self) -> tuple[int, int]:
        index, shards = map(int, self.shard.split("/"))
        return index, shards

    def positions(self, pairs: int) -> range:
        """Its shard's places among the first `pairs` dossiers."""
        index, shards = self.shard_of
        return range(pairs * (index - 1) // shards, pairs * index // shards)

    def without(self, *options: str) -> Self:
        kept = {key: value for key, value in self.options.items() if key not in options}
        return replace(self, options=kept)

    def id_on(self, model: str, revision: str | None) -> str:
        # A run on an upgraded framework takes the earlier one's place, as a run on edited code
        # does. So does one that explains, since that changes no result.
        return digest([model, revision, self.without("versions", "explain")])[:12]


class Planned(Part, frozen=True):
    """A condition, run on the first `pairs` dossiers. Its id covers the model too."""

    id: str
    condition: Condition
    pairs: int

    @property
    def positions(self) -> range:
        return self.condition.positions(self.pairs)


class Run(Versioned, frozen=True, tag="run/1"):
    """One audit command. The same command has the same `plan_digest`, and so can resume."""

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


class Member(Part, frozen=True):
    """A result, on its first `pairs` dossiers. A trial served to choose the contract."""

    run_id: str
    condition_id: str
    pairs: int
    role: Literal["trial", "result"]


class Enrolment(Part, frozen=True):
    """The results that make up one experiment of a run."""

    name: str
    run_id: str
    members: tuple[Member, ...]
