"""The files that `adb init` writes."""

from importlib.resources import files
from pathlib import Path

from adb.errors import InputError

MEMORY = "memory_adapter.py:MyMemory"
_FILES = {
    "memory_adapter.py": "memory_adapter.py",
    "workflow.yml": ".github/workflows/deletion.yml",
}


def write_starter(folder: Path) -> list[Path]:
    paths = {name: folder / place for name, place in _FILES.items()}
    for path in paths.values():
        if path.exists() or path.is_symlink():
            raise InputError(f"{path} already exists, so nothing was written. Name another folder.")
    for path in paths.values():
        path.parent.mkdir(parents=True, exist_ok=True)
    for name, path in paths.items():
        path.write_bytes((files(__name__) / name).read_bytes())
    return list(paths.values())
