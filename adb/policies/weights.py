"""A trained policy's frozen weights: plain arrays in an .npz file, which can run no code."""

import zipfile
from pathlib import Path

from adb.common.folders import published
from adb.config import File
from adb.errors import InputError
from adb.policies import POLICIES
from adb.policies.base import Arrays
from adb.schemas.base import digest

MAX_BYTES = 10_000_000


def load_weights(policy: str, folder: File | None) -> Arrays:
    """From a folder that "adb train" wrote, or else the shipped ones."""
    shapes = POLICIES.load(policy).part.shapes
    if not shapes:
        return {}
    import numpy as np

    path = Path(folder or published("analysis") / "trained") / f"{policy}.npz"
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it holds over {MAX_BYTES:,} bytes")
        with np.load(path, allow_pickle=False) as file:
            weights = {name: np.asarray(file[name], float) for name in shapes}
        for name, array in weights.items():
            if not (_fits(array.shape, shapes[name]) and np.isfinite(array).all()):
                raise ValueError(f"{name} has the wrong shape, or is not finite")
    except Exception as error:  # zipfile, zlib and numpy each fail in several ways of their own.
        raise InputError(
            f'Can\'t read the weights of {policy} from {path}: {error}. Make them with "adb train".'
        ) from None
    return weights


def _fits(found: tuple[int, ...], shape: tuple[int | None, ...]) -> bool:
    return len(found) == len(shape) and all(
        size and wanted in (None, size) for size, wanted in zip(found, shape, strict=True)
    )


def weights_digest(weights: Arrays) -> str:
    return digest({name: array.tolist() for name, array in weights.items()})[:16]
