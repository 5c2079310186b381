"""`vector`: as `partial`, but the objects nearest to the question are found by an embedder."""

import math
from collections.abc import Sequence

from adb.memory.partial import PartialMemory


class VectorMemory(PartialMemory):
    embeds = True

    async def relevance(self, question: str, texts: Sequence[str]) -> list[float]:
        asked, *vectors = await self.context.embed([question, *texts])
        return [
            math.fsum(a * b for a, b in zip(asked, vector, strict=True))
            / (math.hypot(*vector) or 1)
            for vector in vectors
        ]
