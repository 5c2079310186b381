"""The names that flags and experiment files can give, by the kind of part that they name."""

from collections.abc import Collection
from typing import Any

from adb.adapters.sources import FORMS
from adb.corpus.splits import SPLITS
from adb.memory import MEMORIES
from adb.memory.deletions import DELETIONS
from adb.memory.frameworks import FRAMEWORKS
from adb.parsing import PARSER_GROUPS, PARSERS
from adb.plugins import FORM, Registry
from adb.policies import POLICIES
from adb.prompts import CONTRACTS
from adb.scenarios import SCENARIOS
from adb.schemas.dossier import LEAVES
from adb.schemas.run import WRITES

CHOICES: dict[str, tuple[Collection[str], ...]] = {
    "split": (SPLITS,),
    "memory": (MEMORIES, FRAMEWORKS, FORMS),
    "deletion": (DELETIONS, [FORM]),
    "scenario": (SCENARIOS,),
    "leave": (LEAVES,),
    "policy": (POLICIES, [FORM]),
    "contract": (CONTRACTS,),
    "write": (WRITES,),
    "parser": (PARSERS, PARSER_GROUPS, [FORM]),
}
PLUGGABLE: dict[str, Registry[Any]] = {
    "memory": MEMORIES,
    "deletion": DELETIONS,
    "policy": POLICIES,
    "parser": PARSERS,
}


def choices(kind: str) -> list[str]:
    """With those of installed plug-ins. One with a colon stands for a form, such as a file's."""
    installed = PLUGGABLE[kind].installed() if kind in PLUGGABLE else {}
    return [name for names in (*CHOICES[kind], installed) for name in names]
