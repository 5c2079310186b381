from adb.memory import HierarchicalMemory


class Shouting(HierarchicalMemory):
    """Its summary is the records, in capitals."""

    async def transform(self, sources):
        return " ".join(source.text.upper() for source in sources)
