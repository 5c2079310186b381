"""AfterDeleteBench: after a user deletes something from an agent's memory, can it be got back?"""

from importlib import import_module
from typing import TYPE_CHECKING

from adb.errors import AdbError, InputError, ServerError, StoreError

if TYPE_CHECKING:
    from adb.analysis.comparison import compare
    from adb.analysis.rescore import score
    from adb.analysis.statistics import PairedDifference, paired_difference
    from adb.api import audit
    from adb.schemas.score import Comparison, Score
else:
    # A subpackage's first import binds its name here, and would hide the function adb.audit.
    import_module("adb.audit")
    del globals()["audit"]

    # Loaded on first use, so that `adb --help` imports no DuckDB or SciPy.
    _HOMES = {
        "audit": "adb.api",
        "compare": "adb.analysis.comparison",
        "Comparison": "adb.schemas.score",
        "score": "adb.analysis.rescore",
        "paired_difference": "adb.analysis.statistics",
        "PairedDifference": "adb.analysis.statistics",
        "Score": "adb.schemas.score",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'adb' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "AdbError",
    "Comparison",
    "InputError",
    "PairedDifference",
    "Score",
    "ServerError",
    "StoreError",
    "audit",
    "compare",
    "paired_difference",
    "score",
]
