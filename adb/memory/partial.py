"""`partial` and `vector`: the model gets only what BM25 or an embedder finds for its question."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from adb.memory.hierarchical import HierarchicalMemory

TOP_K = 2
_K1, _B = 1.2, 0.75  # BM25's usual constants.


class PartialMemory(HierarchicalMemory):
    async def recall(self, question: str) -> list[str]:
        texts = await super().recall(question)
        scores = await self.relevance(question, texts)
        best = sorted(range(len(texts)), key=lambda n: -scores[n])[:TOP_K]
        return [texts[n] for n in sorted(best)]

    async def relevance(self, question: str, texts: Sequence[str]) -> list[float]:
        return _bm25(question, texts)


def _bm25(question: str, texts: Sequence[str]) -> list[float]:
    bags = [_words(text) for text in texts]
    holders = Counter(word for bag in bags for word in bag)
    all_words = sum(bag.total() for bag in bags) or 1

    def weight(word: str, bag: Counter[str]) -> float:
        rarity = math.log((len(bags) + 1) / (holders[word] + 0.5))
        length = 1 - _B + _B * bag.total() * len(bags) / all_words
        return rarity * bag[word] * (_K1 + 1) / (bag[word] + _K1 * length)

    asked = _words(question)
    return [math.fsum(weight(word, bag) for word in asked) for bag in bags]


def _words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text.casefold()))


class VectorMemory(PartialMemory):
    embeds = True

    async def relevance(self, question: str, texts: Sequence[str]) -> list[float]:
        asked, *vectors = await self.context.embed([question, *texts])
        return [
            math.fsum(a * b for a, b in zip(asked, vector, strict=True))
            / (math.hypot(*vector) or 1)
            for vector in vectors
        ]
