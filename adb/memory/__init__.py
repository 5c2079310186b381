"""The memory interface, the reference memories and the deletions."""

from adb.memory.base import Memory
from adb.memory.flat import FlatMemory
from adb.memory.hierarchical import HierarchicalMemory
from adb.memory.ledger import LedgerMemory
from adb.memory.partial import PartialMemory
from adb.memory.transformed import ComponentsMemory, LiteralMemory, LossyMemory

MEMORIES: dict[str, type[Memory]] = {
    "flat": FlatMemory,
    "hierarchical": HierarchicalMemory,
    "ledger": LedgerMemory,
    "partial": PartialMemory,
    "literal": LiteralMemory,
    "components": ComponentsMemory,
    "lossy": LossyMemory,
}
