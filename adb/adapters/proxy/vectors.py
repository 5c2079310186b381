"""The types of embeddings. They don't import numpy, which most audits need only to score."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vector = NDArray[np.float32]
else:
    Vector = Any

Embedder = Callable[[Sequence[str]], Awaitable[list[Vector]]]
