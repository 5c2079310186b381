"""What an audit will run: the cross product of its condition flags, on their dossiers."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path

import attrs

from adb.audit.contracts import CONTRACTS
from adb.audit.policies import POLICIES
from adb.audit.prompt import PROMPT
from adb.corpus.files import Corpus, read_corpus
from adb.corpus.splits import SPLITS, load_split
from adb.errors import InputError, choose
from adb.memory import MEMORIES
from adb.memory.deletions import DELETIONS
from adb.schemas.run import Condition

log = logging.getLogger(__name__)

Names = str | Sequence[str]
CUSTOM_SPLIT = "custom"


@attrs.frozen
class Arm:
    """One condition, and the dossiers that it is run on."""

    condition: Condition
    corpus: Corpus


def plan_arms(
    *,
    split: Names | None,
    dossiers: Path | None,
    pairs: int | None,
    memory: Names,
    deletion: Names,
    policy: Names,
    contract: Names,
    budget: int,
) -> list[Arm]:
    """Check every name, and read every dossier, before anything is sent or stored."""
    memories = _names("memory", memory, MEMORIES)
    deletions = _names("deletion", deletion, DELETIONS)
    policies = _names("policy", policy, POLICIES)
    contracts = _names("contract", contract, CONTRACTS)
    return [
        Arm(
            Condition(
                split=corpus.split,
                memory=memory,
                deletion=deletion,
                policy=policy,
                contract=contract,
                activation_contract=contract,
                write="allowed",
                budget=budget,
                corpus_digest=corpus.digest,
                prompt_digest=PROMPT.digest(CONTRACTS[contract]),
                options={},
            ),
            corpus,
        )
        for corpus, memory, deletion, policy, contract in product(
            _corpora(split, dossiers, pairs), memories, deletions, policies, contracts
        )
    ]


def _corpora(split: Names | None, dossiers: Path | None, pairs: int | None) -> Iterator[Corpus]:
    if dossiers is None:
        corpora = [load_split(name, pairs) for name in _names("split", split or "iid", SPLITS)]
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


def _names(kind: str, given: Names, registry: Mapping[str, object]) -> list[str]:
    names = [given] if isinstance(given, str) else list(dict.fromkeys(given))
    for name in names or [""]:
        choose(kind, name, registry)
    return names
