"""From a command's flags and a memory's operations to what a run is to try."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from adb.adapters.process.protocol import OPTIONAL
from adb.adapters.subject import Abilities
from adb.analysis.statistics import pairs_needed
from adb.common.options import listed
from adb.config import VerifyConfig
from adb.errors import InputError, check_name, reading
from adb.memory.deletions import ERASURES, NEED_LINEAGE
from adb.schemas.history import SCENARIOS, History
from adb.schemas.residue import LAYERS
from adb.verification.generation import Scope
from adb.verification.model import ImpossibleStep, check
from adb.verification.operations import STOPS, Operation, Operations

MAX_REPLAY_BYTES = 1_000_000
_METHODS = {"source": "delete", "purge": "purge", "delete_file": "delete_file", **ERASURES}
_SIGNATURES = {"delete_file": ("file_id",), "upload": ("file_id", "name", "data"), **OPTIONAL}
_ASK_NEEDS_A_MODEL = (
    "ask: the copying LLM can't carry out a request to forget. Use --memory-llm model, or script "
    "its replies with --replies and add --deletion ask."
)


class Choice:
    """It refuses a name that the memory can't run, before anything is written."""

    def __init__(
        self, memory: str, config: VerifyConfig, operations: Operations, abilities: Abilities
    ) -> None:
        # Each thing that is left out though nobody asked for that, and how to get it.
        self.not_tested: list[str] = []
        self._memory, self._config, self._operations = memory, config, operations
        self._add = _add_request if abilities.is_application else _add_method
        self._has_second_user = abilities.most_users != 1
        self._skip = listed(config.skip)
        own = [each.name for each in operations if not each.stores]
        for name in self._skip:
            known = [*SCENARIOS, *_METHODS, *own, *LAYERS, "fingerprint"]
            check_name("name to skip", name, list(dict.fromkeys(known)))
        self.scenarios = self._scenarios()
        self.erasures = self._erasures()
        if not (self.scenarios and self.erasures):
            why = " ".join(self.not_tested)
            raise InputError(f"Nothing is left to run on {memory}. {why}")

    def leave_out_ask(self) -> None:
        """Call it if the memory's chat is answered by the copying LLM."""
        if not listed(self._config.deletion) and any(e.name == "ask" for e in self.erasures):
            self.erasures = [each for each in self.erasures if each.name != "ask"]
            self.not_tested.append(_ASK_NEEDS_A_MODEL)

    def scope(self, dossier_ids: Sequence[str], max_leak: float) -> Scope:
        config = self._config
        trials = [None] * (config.pairs or pairs_needed(0, max_leak))
        return Scope(
            self._operations,
            self.scenarios,
            self.erasures,
            [each for each in self._operations.maintenance if each.name not in self._skip],
            dossier_ids or trials,
            config.histories,
            config.seed,
            self._has_second_user,
        )

    def _scenarios(self) -> list[str]:
        named = listed(self._config.scenario)
        for name in named:
            check_name("scenario", name, SCENARIOS)
        chosen = []
        for name in (each for each in named or SCENARIOS if each not in self._skip):
            if name in STOPS and name not in self._operations.methods:
                why = "adb can't stop it. Give a class or a recipe, or a service that has close."
            elif name == "bystander" and not self._has_second_user:
                why = "it has only one user."
            else:
                chosen.append(name)
                continue
            self._lacks("scenario", name, why, is_named=bool(named))
        kinds = self._operations.kinds
        if "channels" in chosen and "write" in self._operations.methods and not kinds[0].role:
            self.not_tested.append("channels: write takes no role=, so every text is the user's.")
        return chosen

    def _erasures(self) -> list[Operation]:
        offered = {each.name: each for each in self._operations.erasures}
        # With no record to delete, the least of an agent's erasures is the main one.
        usual = sorted(offered, key=lambda name: (name != "source", name == "user"))
        usual = [name for name in dict.fromkeys([*usual, *ERASURES]) if name != "purge"]
        named = listed(self._config.deletion)
        by_method = {each.method: each.name for each in offered.values()}
        chosen = []
        for name in named or usual:
            if name == "source" and name not in offered:
                name = next((each for each in usual if each in offered), name)
            name = name if name in offered else by_method.get(name, name)
            if name in NEED_LINEAGE and name not in offered:
                raise InputError(
                    f"The deletion {name!r} needs lineage, which {self._memory} does not show. "
                    "Use source, or purge."
                )
            check_name("deletion", name, list(dict.fromkeys([*_METHODS, *offered])))
            if name in self._skip:
                continue
            if why := self._why_not(name, offered.get(name)):
                self._lacks("deletion", name, why, is_named=bool(named))
            else:
                chosen.append(offered[name])
        if not named and "upload" not in self._operations.methods:
            self.not_tested.append(f"files: {self._add('upload')}")
        return list(dict.fromkeys(chosen))

    def _why_not(self, name: str, erasure: Operation | None) -> str | None:
        if erasure is None:
            return self._add(_METHODS[name])
        if any(map(erasure.reaches, self._operations.kinds)):
            return None
        if erasure.erases == "conversation":
            return "it has no write that takes conversation_id=. Add that argument."
        return self._add("upload" if erasure.erases == "file" else "write")

    def _lacks(self, kind: str, name: str, why: str, *, is_named: bool) -> None:
        if is_named:
            raise InputError(f"{self._memory} can't do the {kind} {name}: {why}")
        self.not_tested.append(f"{name}: {why}")


def _add_request(method: str) -> str:
    return f"the recipe has no request `{method}`."


def _add_method(method: str) -> str:
    arguments = _SIGNATURES.get(
        method, ("record_id", "text") if method == "write" else ("record_id",)
    )
    return f"it has no {method}({', '.join(['self', *arguments])}). Add that method."


def read_history(path: Path) -> History:
    with reading(path), path.open(encoding="utf-8-sig") as file:
        text = file.read(MAX_REPLAY_BYTES + 1)
    if len(text) > MAX_REPLAY_BYTES:
        raise InputError(f"{path} is over {MAX_REPLAY_BYTES:,} bytes, too long for a history.")
    try:
        history = msgspec.json.decode(text, type=History)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is no history, such as --failures writes. {error}.") from None
    if not history.steps:
        raise InputError(f"{path} has no steps.")
    return history


def check_replay(
    path: object, history: History, operations: Operations, dossier_ids: Sequence[str]
) -> None:
    try:
        check(history.steps, operations)
    except ImpossibleStep as error:
        raise InputError(f"{path} can't be run on this memory. At {error}.") from None
    for step in history.steps:
        if step.dossier and step.dossier not in dossier_ids:
            raise InputError(f"{path} tells {step.dossier}. Give the --dossiers that it is in.")
