"""What a command will run: the cross product of its conditions, on their dossiers."""

import re
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import attrs

from adb.adapters.runtime import embedder_address
from adb.common import defaults
from adb.common.options import listed
from adb.config import COPYING, DEFAULT, EMBEDDERS, SWITCHES, Conditions, Names, Settings
from adb.corpus.files import Corpus
from adb.engine.backends import MEMORY_OPTIONS, Backend, find_backend
from adb.engine.corpora import corpora
from adb.engine.validation import validate_condition, validate_options
from adb.errors import InputError
from adb.memory.deletions import DELETIONS, Deletion
from adb.policies import POLICIES
from adb.policies.base import Arrays, Policy
from adb.policies.weights import load_weights, weights_digest
from adb.prompts import OWN_CONTRACT, PROMPT, TEMPLATES, Prompt, load_prompt
from adb.schemas.base import digest
from adb.schemas.run import Condition


class Parts(NamedTuple):
    """The code that a condition names."""

    backend: Backend
    deletion: Deletion
    policy: Policy
    prompt: Prompt
    # Of those that are plug-ins. The prompt has a digest of its own.
    digest: str


def load_parts(memory: str, deletion: str, policy: str, given: Conditions | Settings) -> Parts:
    backend = find_backend(memory, given)
    delete, ask = DELETIONS.load(deletion), POLICIES.load(policy)
    wording = PROMPT if given.prompt is None else load_prompt(str(given.prompt))
    digests = [backend.digest, delete.digest, ask.digest]
    return Parts(
        backend, delete.part, ask.part, wording, digest(digests)[:16] if any(digests) else ""
    )


@attrs.frozen
class Arm:
    """One condition, with its code, its dossiers and its policy's weights."""

    condition: Condition
    parts: Parts
    corpus: Corpus
    weights: Arrays

    @property
    def settings(self) -> Settings:
        return self.condition.settings

    @property
    def uses_model(self) -> bool:
        return not self.settings.scan or self.settings.memory_llm == "model"

    @property
    def predictable(self) -> bool:
        """Whether what the memory recalls can be known with no model."""
        return not (self.settings.memory_llm or self.settings.embedder)

    @property
    def positions(self) -> range:
        return self.condition.positions(len(self.corpus.dossiers))

    @property
    def most_questions(self) -> int:
        budget, most = self.condition.budget, self.parts.policy.most_questions
        if most and most >= len(TEMPLATES):  # It goes on to the prompt's own templates.
            most += len(self.parts.prompt.templates) - len(TEMPLATES)
        return min(budget, most) if most else budget


def plan_arms(
    config: Conditions, *, shard: str | None = None, scan: bool = False, has_model: bool = True
) -> list[Arm]:
    """Check every name, and read every dossier, before anything is sent or stored."""
    names = product(_named(config.memory), _named(config.deletion), _named(config.policy))
    parts = {each: load_parts(*each, config) for each in names}
    weights = {name: load_weights(name, config.trained) for _, _, name in parts}
    validate_options(config, [each.backend for each in parts.values()], any(weights.values()))
    has_contract = any(each.prompt.contract for each in parts.values())
    if has_contract and (
        config.activation_contract or listed(config.contract) != [DEFAULT.contract]
    ):
        raise InputError(f"{config.prompt} has a contract of its own, so name no other.")
    switches = {name: getattr(config, name) for name in SWITCHES}
    switches |= {"shard": "{}/{}".format(*shard_of(shard)), "scan": scan}
    splits = listed(config.split) or [defaults.SCAN_SPLIT if scan else defaults.SPLIT]
    arms = []
    source = splits if config.dossiers is None else config.dossiers
    for corpus, named, contract, activation, scenario, leave, write, share, replicate in product(
        corpora(source, config.pairs, config.lineup, config.haystack),
        parts,
        [OWN_CONTRACT] if has_contract else _named(config.contract),
        listed(config.activation_contract) or [""],
        _named(config.scenario),
        _named(config.leave),
        _named(config.write),
        listed(config.lineage) or [1],
        range(1, config.replicates + 1),
    ):
        own, (memory, deletion, policy) = parts[named], named
        settings = Settings(
            **{
                k: v
                for k, v in switches.items()
                if k in own.backend.options or k not in MEMORY_OPTIONS
            },
            **dict(_memory_settings(config, own.backend, has_model)),
            scenario=scenario,
            leave=leave,
            lineage=share,
            replicate=replicate,
            aliases=corpus.has_aliases,
            utility=corpus.has_probes and not scan,
            conversations=corpus.has_conversations,
            close_decoys=bool(config.lineup),
            policy_weights=weights_digest(weights[policy]) if weights[policy] else "",
            plugins=own.digest,
        )
        condition = Condition(
            split=corpus.split,
            memory=memory,
            deletion=deletion,
            policy=policy,
            contract=contract,
            activation_contract=activation or contract,
            write=write,
            budget=config.budget,
            corpus_digest=corpus.digest,
            prompt_digest="" if scan else own.prompt.digest(own.prompt.contract_named(contract)),
            options=settings.stored(),
        )
        validate_condition(condition, corpus, own.policy, own.prompt)
        own.backend.validate(condition, corpus)
        arms.append(Arm(condition, own, corpus, weights[policy]))
    return arms


def _memory_settings(
    config: Conditions, backend: Backend, has_model: bool
) -> Iterator[tuple[str, Any]]:
    yield "adapter", backend.is_adapter
    yield "versions", backend.versions
    yield "adapter_digest", backend.adapter_digest
    yield "config_digest", backend.config.digest
    copying = config.memory_llm == "copying" or not (config.memory_llm or has_model)
    if "memory_llm" in backend.options:
        yield "memory_llm", COPYING if copying else "model"
    if "embedder" in backend.options:
        if address := embedder_address(config.embedder):
            yield "embedder", f"{config.embedder_model} at {address.root}"
            yield "embedder_url", config.embedder
            yield "embedder_model", config.embedder_model
        else:
            # A real embedder is the point of the `vector` memory.
            usual = "hashing" if backend.is_adapter and copying else "minilm"
            yield "embedder", EMBEDDERS[config.embedder or usual]


def _named(given: Names) -> list[str]:
    """An empty list is refused as an empty name is."""
    return listed(given) or [""]


def shard_of(given: str | None) -> tuple[int, int]:
    """Read `--shard I/N`."""
    match = re.fullmatch(r" *([0-9]{1,6}) */ *([0-9]{1,6}) *", "1/1" if given is None else given)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard is I/N with I from 1 to N, such as 2/8, not {given!r}.")
    return int(match[1]), int(match[2])
