"""The memory interface, the reference memories and the deletions."""

from adb.memory.base import Memory
from adb.memory.flat import FlatMemory
from adb.memory.hierarchical import HierarchicalMemory
from adb.memory.learned import FactsMemory, RollingMemory, SummaryMemory
from adb.memory.ledger import LedgerMemory
from adb.memory.partial import PartialMemory
from adb.memory.transformed import ComponentsMemory, LiteralMemory, LossyMemory
from adb.memory.vector import VectorMemory

MEMORIES: dict[str, type[Memory]] = {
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
}
