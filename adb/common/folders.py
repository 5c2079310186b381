"""Where shipped, cached and per-user files live."""

import os
from pathlib import Path

import platformdirs

_APP = "afterdeletebench"
_PACKAGE = Path(__file__).parents[1]


def published(name: str) -> Path:
    """A top-level folder of the repository, which a wheel carries inside the package."""
    packaged = _PACKAGE / "published"
    return (packaged if packaged.is_dir() else _PACKAGE.parent) / name


def cache_dir() -> Path:
    return Path(os.environ.get("ADB_CACHE_DIR") or platformdirs.user_cache_dir(_APP))


def state_dir() -> Path:
    return Path(os.environ.get("ADB_STATE_DIR") or platformdirs.user_state_dir(_APP))
