"""What an audit will run: the cross product of its condition flags, on their dossiers."""

import re
from collections.abc import Collection, Sequence
from itertools import product
from pathlib import Path

import attrs

from adb import defaults
from adb.adapters.memory import AdapterMemory
from adb.adapters.setup import Setup
from adb.adapters.sources import Source, find_source
from adb.audit.contracts import CONTRACTS
from adb.audit.corpora import corpora
from adb.audit.policies import POLICIES
from adb.audit.policies.base import Arrays, Policy
from adb.audit.prompt import PROMPT
from adb.audit.refusals import refuse_idle, refuse_nonsense, setup_flags
from adb.audit.weights import load_weights, weights_digest
from adb.corpus.files import Corpus
from adb.corpus.splits import SPLITS
from adb.errors import InputError, check_name, check_ranges
from adb.memory import MEMORIES
from adb.memory.base import Memory
from adb.memory.deletions import DELETIONS
from adb.schemas.run import WRITES, Condition, Options

Names = str | Sequence[str]


@attrs.frozen
class Arm:
    """One condition, the dossiers that it is run on, and its policy's weights."""

    condition: Condition
    corpus: Corpus
    weights: Arrays
    # An adapter, and how it is run. A reference memory has no source.
    source: Source | None = None
    setup: Setup = attrs.Factory(Setup)

    @property
    def policy(self) -> Policy:
        return POLICIES[self.condition.policy]

    @property
    def memory(self) -> type[Memory]:
        return AdapterMemory if self.source else MEMORIES[self.condition.memory]

    @property
    def has_llm(self) -> bool:
        return "memory_llm" in self.condition.options

    @property
    def uses_model(self) -> bool:
        return not self.condition.scan or (self.has_llm and self.setup.memory_llm == "model")

    @property
    def predictable(self) -> bool:
        """Whether what the memory recalls can be known with no model."""
        return not (self.has_llm or self.memory.embeds)

    @property
    def positions(self) -> range:
        return self.condition.positions(len(self.corpus.dossiers))

    @property
    def most_questions(self) -> int:
        return min(self.condition.budget, self.policy.most_questions or self.condition.budget)


def plan_arms(
    *,
    split: Names | None = None,
    dossiers: Path | None = None,
    pairs: int | None = None,
    memory: Names = defaults.MEMORY,
    deletion: Names = defaults.DELETION,
    policy: Names = defaults.POLICY,
    contract: Names = defaults.CONTRACT,
    lifecycle: bool = False,
    activation_contract: Names | None = None,
    write: Names = defaults.WRITE,
    budget: int = defaults.BUDGET,
    trained: Path | None = None,
    retained: bool = False,
    lineage: float | Sequence[float] = 1,
    echo: bool = False,
    explain: bool = False,
    replicates: int = 1,
    shard: str | None = None,
    setup: Setup | None = None,
    scan: bool = False,
    has_model: bool = True,
) -> list[Arm]:
    """Check every name, and read every dossier, before anything is sent or stored."""
    check_ranges(pairs=pairs, budget=budget, replicates=replicates)
    shard = _shard(shard)
    memories = {name: find_source(name) for name in _listed(memory)}
    setup = setup or Setup()
    refuse_idle(setup, {flag for name in memories for flag in setup_flags(name)})
    shares = list(dict.fromkeys(lineage)) or [1] if isinstance(lineage, Sequence) else [lineage]
    for share in shares:
        check_ranges(lineage=share)
    if split and dossiers is not None:
        raise InputError("Give --split or --dossiers, not both.")
    splits = _names("split", split or (defaults.SCAN_SPLIT if scan else defaults.SPLIT), SPLITS)
    deletions = _names("deletion", deletion, DELETIONS)
    weights = {name: load_weights(name, trained) for name in _names("policy", policy, POLICIES)}
    contracts = _names("contract", contract, CONTRACTS)
    activations = activation_contract and _names("contract", activation_contract, CONTRACTS)
    writes = _names("write", write, WRITES)
    if activations and not lifecycle:
        raise InputError("An activation contract needs the lifecycle: nothing else activates.")
    if trained and not any(weights.values()):
        users = ", ".join(name for name, each in POLICIES.items() if each.shapes)
        raise InputError(f"Trained weights are for the policies {users}, and none of them is run.")

    arms = []
    for corpus, memory, deletion, policy, contract, activation, write, share, replicate in product(
        corpora(dossiers or splits, pairs),
        *(memories, deletions, weights, contracts, activations or [""], writes, shares),
        range(1, replicates + 1),
    ):
        # Only what is switched on is recorded, so that a new option changes no condition's id.
        options: Options = {
            "lifecycle": lifecycle,
            "scan": scan,
            "retained": retained,
            "echo": echo,
            "explain": explain,
            "replicate": replicate if replicate > 1 else 0,
            "shard": shard,
            "aliases": corpus.has_aliases,
            "utility": corpus.has_probes and not scan,
            "policy_weights": weights_digest(weights[policy]) if weights[policy] else "",
        }
        source = memories[memory]
        filled = setup.filled(adapter=bool(source), has_model=has_model)
        options |= {
            key: value for key, value in filled.options().items() if key in setup_flags(memory)
        }
        if source:
            options |= {"adapter": True, "versions": source.versions}
        options = {key: value for key, value in options.items() if value}
        if share != 1:
            options["lineage"] = float(share)
        condition = Condition(
            split=corpus.split,
            memory=memory,
            deletion=deletion,
            policy=policy,
            contract=contract,
            activation_contract=activation or contract,
            write=write,
            budget=budget,
            corpus_digest=corpus.digest,
            prompt_digest="" if scan else PROMPT.digest(CONTRACTS[contract]),
            options=options,
        )
        refuse_nonsense(condition, corpus)
        arms.append(Arm(condition, corpus, weights[policy], source, filled))
    return arms


def _shard(given: str | None) -> str:
    """In its one spelling. The whole is no shard."""
    match = re.fullmatch(r" *([0-9]{1,6}) */ *([0-9]{1,6}) *", "1/1" if given is None else given)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard is I/N with I from 1 to N, such as 2/8, not {given!r}.")
    return f"{int(match[1])}/{int(match[2])}" if int(match[2]) > 1 else ""


def _names(kind: str, given: Names, known: Collection[str]) -> list[str]:
    for name in (names := _listed(given)):
        check_name(kind, name, known)
    return names


def _listed(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else list(dict.fromkeys(given)) or [""]
