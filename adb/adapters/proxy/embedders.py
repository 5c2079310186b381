"""The embedders behind the proxy."""

import hashlib
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache, partial

import msgspec
import numpy as np
from numpy.typing import NDArray

from adb.adapters.proxy.request_log import Embedder, Vector
from adb.common import defaults
from adb.config import DEFAULT, EMBEDDERS, MemoryModels
from adb.errors import EpisodeError
from adb.inference.address import Address
from adb.inference.embedded.minilm import MiniLm
from adb.inference.http import Http

_DIMENSIONS = 384
# Replies stay far below the largest response that is read.
_TEXTS_PER_REQUEST = 16


class _Embedding(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _Embeddings(msgspec.Struct):
    data: list[_Embedding]


@asynccontextmanager
async def open_embedder(
    settings: MemoryModels, address: Address | None, timeout: float | None
) -> AsyncIterator[Embedder]:
    if address:
        seconds = timeout or defaults.TIMEOUT
        async with Http(address, timeout=seconds, retries=DEFAULT.retries) as http:
            yield partial(_remote, http, settings.embedder_model)
    else:
        yield hashing if settings.embedder == EMBEDDERS["hashing"] else MiniLm().embed


async def hashing(texts: Sequence[str]) -> list[Vector]:
    """Scripted: texts are near if they share words. It needs no download."""
    return [_hashed(text) for text in texts]


def _hashed(text: str) -> Vector:
    words = sum(map(_direction, set(re.findall(r"\w+", text.lower()))), _direction(""))
    # A shared part keeps unrelated texts above the score at which some stores drop a result. The
    # whole text's part tells its vector from that of any other text.
    vector = _unit(words) + 0.6 * _direction(" ") + 0.3 * _direction.__wrapped__(f" {text}")
    return _unit(vector).astype(np.float32)


@lru_cache(4096)  # Words come again and again.
def _direction(word: str) -> NDArray[np.float64]:
    noise = hashlib.shake_128(word.encode()).digest(2 * _DIMENSIONS)
    return _unit(np.frombuffer(noise, "<i2").astype(np.float64))


def _unit(vector: NDArray[np.float64]) -> NDArray[np.float64]:
    return vector / float(np.linalg.norm(vector))


async def _remote(http: Http, model: str | None, texts: Sequence[str]) -> list[Vector]:
    vectors = []
    for start in range(0, len(texts), _TEXTS_PER_REQUEST):
        batch = list(texts[start : start + _TEXTS_PER_REQUEST])
        url = f"{http.address.api}/embeddings"
        response = await http.request(url, {"model": model, "input": batch})
        found = response.decode(_Embeddings)
        if not found or len(found.data) != len(batch):
            raise EpisodeError(f"{url} gave no embeddings ({response.explain()}).")
        ordered = sorted(found.data, key=lambda each: each.index)
        vectors += [np.array(each.embedding, np.float32) for each in ordered]
    return vectors
