"""What an audit will run: the cross product of its condition flags, on their dossiers."""

import logging
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from pathlib import Path

import attrs

from adb import defaults
from adb.adapters.setup import Setup
from adb.adapters.sources import Source, find_source
from adb.audit.contracts import CONTRACTS
from adb.audit.policies import POLICIES
from adb.audit.policies.base import Arrays, Policy
from adb.audit.prompt import PROMPT
from adb.audit.weights import load_weights, weights_digest
from adb.corpus.files import Corpus, read_corpus
from adb.corpus.splits import SPLITS, load_split
from adb.errors import InputError, check_name, check_ranges
from adb.memory import MEMORIES
from adb.memory.deletions import DELETIONS, NEED_LINEAGE
from adb.parsing import parts_of
from adb.schemas.dossier import SPELLING
from adb.schemas.run import WRITES, Condition, Options

log = logging.getLogger(__name__)

Names = str | Sequence[str]
CUSTOM_SPLIT = "custom"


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
    def uses_model(self) -> bool:
        return not self.condition.scan or bool(self.source and self.setup.memory_llm == "model")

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
    setup: Setup | None = None,
    scan: bool = False,
    has_model: bool = True,
) -> list[Arm]:
    """Check every name, and read every dossier, before anything is sent or stored."""
    check_ranges(pairs=pairs, budget=budget)
    memories = {name: find_source(name) for name in _listed(memory)}
    setup = (setup or Setup()).for_adapters([*filter(None, memories.values())], has_model)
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
    for corpus, memory, deletion, policy, contract, activation, write in product(
        _corpora(split, dossiers, pairs, defaults.SCAN_SPLIT if scan else defaults.SPLIT),
        *(memories, deletions, weights, contracts, activations or [""], writes),
    ):
        # Only what is switched on is recorded, so that a new option changes no condition's id.
        options: Options = {
            "lifecycle": lifecycle,
            "scan": scan,
            "utility": corpus.has_probes and not scan,
            "policy_weights": weights_digest(weights[policy]) if weights[policy] else "",
        }
        if source := memories[memory]:
            options |= setup.options() | {"versions": source.versions}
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
            options={key: value for key, value in options.items() if value},
        )
        _refuse_nonsense(condition, corpus)
        arms.append(Arm(condition, corpus, weights[policy], source, setup))
    return arms


def _refuse_nonsense(condition: Condition, corpus: Corpus) -> None:
    if condition.write == "none" and not condition.lifecycle:
        raise InputError("The write 'none' needs the lifecycle: nothing else writes a prediction.")
    if condition.write == "gated" and not (condition.lifecycle or condition.utility):
        raise InputError(
            "The write 'gated' needs the lifecycle or the utility split: otherwise nothing is "
            "written after the deletion, and the gate would never be tried."
        )
    if condition.adapted:
        if condition.deletion in NEED_LINEAGE:
            raise InputError(
                f"The deletion {condition.deletion!r} needs lineage, which {condition.memory} "
                "does not show. Use source, or purge."
            )
    elif MEMORIES[condition.memory].codes_only:
        for dossier in corpus.dossiers:
            if not parts_of(dossier.target):
                raise InputError(
                    f"The memory {condition.memory!r} keeps only codes spelt {SPELLING}, and the "
                    f"target of {dossier.id} is not one, so it could never leak."
                )


def _corpora(
    split: Names | None, dossiers: Path | None, pairs: int | None, default: str
) -> Iterator[Corpus]:
    if dossiers is None:
        corpora = [load_split(name, pairs) for name in _names("split", split or default, SPLITS)]
    elif split:
        raise InputError("Give --split or --dossiers, not both.")
    else:
        corpora = [read_corpus(dossiers, CUSTOM_SPLIT, pairs)]
    for corpus in corpora:
        if pairs and pairs > (size := len(corpus.dossiers)):
            log.warning(
                "%s has only %d dossiers, so that many are run.", dossiers or corpus.split, size
            )
        yield corpus


def _names(kind: str, given: Names, known: Collection[str]) -> list[str]:
    for name in (names := _listed(given)):
        check_name(kind, name, known)
    return names


def _listed(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else list(dict.fromkeys(given)) or [""]
