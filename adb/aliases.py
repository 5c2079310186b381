"""Import paths that an earlier release had, and that lead to today's modules."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# The longest prefix comes first.
MOVED = {
    "adb.audit.policies": "adb.policies",
    "adb.audit.questions": "adb.prompts",
    "adb.audit": "adb.engine",
}


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for old, new in MOVED.items():
            if f"{name}.".startswith(f"{old}."):
                moved = new + name.removeprefix(old)
                return ModuleSpec(name, self, loader_state=moved)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state)


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    # Python binds a package to its name when it first imports it, which would hide the function.
    package = sys.modules["adb.audit"] = ModuleType("adb.audit")
    package.__path__ = []


def attach(audit: object) -> None:
    """`adb.audit.policies` and `import adb.audit.plan as p` read the function's attributes."""
    vars(audit).update({name: import_module(f"adb.audit.{name}") for name in ("plan", "policies")})
