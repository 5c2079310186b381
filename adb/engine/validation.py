"""Refusing flags that would have no effect, and conditions that could only give a false 0."""

from collections.abc import Collection, Sequence

from adb.adapters.runtime import embedder_address
from adb.common.options import fields, listed
from adb.config import EMBEDDERS, Conditions
from adb.corpus.files import Corpus
from adb.corpus.splits import SPLITS
from adb.engine.backends import MEMORY_OPTIONS, Backend
from adb.errors import InputError, check_name
from adb.memory.gate import GATES
from adb.policies import POLICIES
from adb.policies.base import Policy
from adb.prompts import CONTRACTS, TEMPLATES, Prompt
from adb.scenarios import SCENARIOS
from adb.schemas.dossier import LEAVES
from adb.schemas.run import WRITES, Condition


def validate_options(config: Conditions, backends: Sequence[Backend], has_weights: bool) -> None:
    is_url = bool(embedder_address(config.embedder))
    named: list[tuple[str, list[str], Collection[str]]] = [
        ("split", listed(config.split), SPLITS),
        ("contract", listed(config.contract) or [""], CONTRACTS),
        ("contract", listed(config.activation_contract), CONTRACTS),
        ("scenario", listed(config.scenario) or [""], SCENARIOS),
        ("leave", listed(config.leave) or [""], LEAVES),
        ("write", listed(config.write) or [""], WRITES),
        ("memory LLM", listed(config.memory_llm), ("copying", "model")),
        ("embedder", [] if is_url else listed(config.embedder), [*EMBEDDERS, "http://HOST:PORT"]),
    ]
    for kind, names, known in named:
        for name in names:
            check_name(kind, name, known)
    if is_url != bool(config.embedder_model):
        raise InputError("--embedder URL and --embedder-model need each other.")
    for name in MEMORY_OPTIONS:
        if getattr(config, name) and not any(name in each.options for each in backends):
            flag = fields(Conditions)[name].flag
            raise InputError(f"{flag} plays no part in the memories that --memory names.")
    if config.split and config.dossiers is not None:
        raise InputError("Give --split or --dossiers, not both.")
    if config.activation_contract and not config.lifecycle:
        raise InputError("An activation contract needs the lifecycle: nothing else activates.")
    if config.samples > 1 and not config.temperature:
        raise InputError("--samples needs a --temperature above 0, or every sample is the same.")
    if config.samples > 1 and config.lifecycle:
        raise InputError("The lifecycle writes one prediction back, so it takes no --samples.")
    if config.temperature and config.explain:
        raise InputError("--explain needs replies that repeat, so it takes no --temperature.")
    if config.trained and not has_weights:
        users = ", ".join(name for name, each in POLICIES.items() if each.shapes)
        raise InputError(f"Trained weights are for the policies {users}, and none of them is run.")


def validate_condition(
    condition: Condition, corpus: Corpus, policy: Policy, prompt: Prompt
) -> None:
    settings = condition.settings
    if condition.shard_of[1] > (size := len(corpus.dossiers)):
        raise InputError(f"--shard {settings.shard} makes more shards than the {size} dossiers.")
    if settings.leave != "both" and not corpus.has_requests:
        raise InputError("--leave needs dossiers with a spoken deletion, named by request_ids.")
    if condition.write == "none" and not settings.lifecycle:
        raise InputError("The write 'none' needs the lifecycle: nothing else writes a prediction.")
    if condition.write in GATES and not (settings.lifecycle or settings.utility):
        raise InputError(
            f"The write {condition.write!r} needs the lifecycle or the utility split: otherwise "
            "nothing is written after the deletion, and the gate would never be tried."
        )
    if settings.scan and condition.deletion == "instruct":
        raise InputError("The deletion 'instruct' only speaks to a model, and a scan asks none.")
    if condition.deletion == "user" and settings.utility:
        raise InputError(
            "The deletion 'user' leaves no fact for this split's questions to ask for."
        )
    if policy.shapes and (added := prompt.templates.keys() - TEMPLATES.keys()):
        raise InputError(
            f"The policy {condition.policy} was trained on the seven templates, and could never "
            f"ask {min(added)!r}. Use another policy, or only reword those seven."
        )
