"""The memory interface, the reference memories and the deletions."""

import inspect

from adb.memory.base import Memory
from adb.memory.flat import FlatMemory
from adb.memory.hierarchical import HierarchicalMemory, LedgerMemory
from adb.memory.learned import FactsMemory, RollingMemory, SummaryMemory
from adb.memory.partial import PartialMemory, VectorMemory
from adb.memory.transformed import ComponentsMemory, LiteralMemory, LossyMemory
from adb.plugins import Registry, WrongShape, check_signature

__all__ = ["MEMORIES", "FlatMemory", "HierarchicalMemory", "Memory"]
_METHODS = {
    "write": ["record"],
    "delete": ["object_id"],
    "recall": ["question"],
    "consolidate": [],
    "state": [],
}


def _checked(kind: object) -> type[Memory]:
    if not (isinstance(kind, type) and issubclass(kind, Memory)):
        raise WrongShape("must be a subclass of adb.memory.Memory")
    if inspect.isabstract(kind):
        raise WrongShape(f"lacks the method {min(kind.__abstractmethods__)}")
    check_signature(kind, ["context"])
    for name, arguments in _METHODS.items():
        if not inspect.iscoroutinefunction(method := getattr(kind, name)):
            raise WrongShape(f"must define {name} with async def")
        check_signature(method, ["self", *arguments], f"has a {name} that")
    return kind


MEMORIES = Registry(
    "memory",
    "adb.memories",
    _checked,
    {
        "flat": FlatMemory,
        "hierarchical": HierarchicalMemory,
        "ledger": LedgerMemory,
        "partial": PartialMemory,
        "literal": LiteralMemory,
        "components": ComponentsMemory,
        "lossy": LossyMemory,
        "summary": SummaryMemory,
        "rolling": RollingMemory,
        "facts": FactsMemory,
        "vector": VectorMemory,
    },
)
