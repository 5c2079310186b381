"""The memory interface, the reference memories and the deletions."""

from collections.abc import Callable

from adb.memory.base import Context, Memory
from adb.memory.flat import FlatMemory
from adb.memory.hierarchical import HierarchicalMemory

MEMORIES: dict[str, Callable[[Context], Memory]] = {
    "flat": FlatMemory,
    "hierarchical": HierarchicalMemory,
}
