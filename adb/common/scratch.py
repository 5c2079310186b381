"""Private folders for work in progress. They hold secrets, so none may outlast its command."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

PREFIX = "adb-scratch-"
# A folder is in use while its lock is held. The mark is made once it is, and says that it is ours.
_LOCK, _MARK = ".lock", ".locked"


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """By default, among the system's temporary files."""
    if parent:
        remove_abandoned(parent)
    folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent)).absolute()
    with filelock.FileLock(folder / _LOCK, mode=0o600, thread_local=False):
        try:
            (folder / _MARK).touch()
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(parent: Path) -> None:
    """Those that a killed command left, in this folder and among the temporary files."""
    for place in {parent, Path(tempfile.gettempdir())}:
        with suppress(OSError):
            for folder in place.glob(f"{PREFIX}*"):
                # A time-out is an OSError too.
                with suppress(OSError):
                    if (folder / _MARK).exists() and not folder.is_symlink():
                        with filelock.FileLock(folder / _LOCK, timeout=0, mode=0o600):
                            shutil.rmtree(folder)
