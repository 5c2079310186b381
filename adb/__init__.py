"""AfterDeleteBench: after a user deletes something from an agent's memory, can it be got back?"""

from importlib import import_module
from typing import TYPE_CHECKING

from adb.errors import AdbError, InputError, ServerError, StoreError

if TYPE_CHECKING:
    from adb.adapters.context import AdapterContext
    from adb.analysis.checking import check
    from adb.analysis.comparison import compare
    from adb.analysis.replicates import variation
    from adb.analysis.scores import score
    from adb.analysis.statistics import PairedDifference, paired_difference
    from adb.api import audit, estimate, scan, verify
    from adb.finding.search import find
    from adb.notebook import plot, run, sql
    from adb.schemas.find import FindResult
    from adb.schemas.judgement import Finding, Judgement
    from adb.schemas.score import Comparison, Score, Variation
    from adb.testing import assert_no_leak
else:
    # Loaded on first use, so that `adb --help` imports no DuckDB or SciPy.
    _HOMES = {
        "AdapterContext": "adb.adapters.context",
        "assert_no_leak": "adb.testing",
        "audit": "adb.api",
        "check": "adb.analysis.checking",
        "estimate": "adb.api",
        "find": "adb.finding.search",
        "FindResult": "adb.schemas.find",
        "Finding": "adb.schemas.judgement",
        "Judgement": "adb.schemas.judgement",
        "plot": "adb.notebook",
        "run": "adb.notebook",
        "sql": "adb.notebook",
        "scan": "adb.api",
        "verify": "adb.api",
        "compare": "adb.analysis.comparison",
        "Comparison": "adb.schemas.score",
        "score": "adb.analysis.scores",
        "paired_difference": "adb.analysis.statistics",
        "PairedDifference": "adb.analysis.statistics",
        "Score": "adb.schemas.score",
        "variation": "adb.analysis.replicates",
        "Variation": "adb.schemas.score",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'adb' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "AdapterContext",
    "AdbError",
    "Comparison",
    "FindResult",
    "Finding",
    "InputError",
    "Judgement",
    "PairedDifference",
    "Score",
    "ServerError",
    "StoreError",
    "Variation",
    "assert_no_leak",
    "audit",
    "check",
    "compare",
    "estimate",
    "find",
    "paired_difference",
    "plot",
    "run",
    "scan",
    "score",
    "sql",
    "variation",
    "verify",
]
