"""An adapter's interpreter: the one of `--python`, or a cached environment that uv makes."""

import json
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import filelock

from adb.adapters import drivers
from adb.common.folders import cache_dir
from adb.errors import LoadError
from adb.schemas.base import digest

log = logging.getLogger(__name__)

_SECONDS_TO_ANSWER = 60


def find_interpreter(given: str) -> str:
    """A path, a virtual environment's folder or a name on PATH. A link must stay a link."""
    path = Path(given).expanduser()
    if not (found := shutil.which(path / "bin/python" if path.is_dir() else path)):
        raise LoadError(
            f"--python finds no interpreter at {given}. Give one like .venv/bin/python."
        )
    return str(Path(found).absolute())


def versions_in(python: str | None, sqlite: str, packages: Sequence[str]) -> dict[str, str]:
    if python is None:
        return drivers.versions(sqlite, packages)
    command = [python, "-P", drivers.__file__, sqlite, *packages]  # -P came with 3.11.
    try:
        said = subprocess.check_output(
            command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=_SECONDS_TO_ANSWER
        )
        return dict(json.loads(said.splitlines()[-1]))
    except (OSError, subprocess.SubprocessError, ValueError, TypeError, IndexError):
        raise LoadError(f"{python} does not run as Python 3.11 or later.") from None


def is_cached(python: str) -> bool:
    return Path(python).is_relative_to(_environments())


def _environments() -> Path:
    return cache_dir().absolute() / "environments"


def cached_interpreter(name: str, requirements: Sequence[str], without: Sequence[str] = ()) -> str:
    """Return the interpreter of an environment with these packages, making it on first use.

    The packages in `without` are left out, even where a requirement asks for them.
    """
    overrides = [f'{package}; sys_platform == "never"' for package in without]
    key = digest([*requirements, *overrides, sys.version, sys.base_prefix])[:12]
    folder = _environments() / f"{name}-{key}"
    python, whole = str(folder / "bin/python"), folder / "installed"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):
        if whole.exists():
            return python
        wanted = " ".join(requirements)
        if not (uv := os.environ.get("UV") or shutil.which("uv")):
            raise LoadError(
                f"{name} needs an environment of its own. Install uv (pip install uv), so that adb "
                f"can make one; or install {wanted} in one, and give --python."
            )
        log.info("%s needs an environment of its own. Installing %s in %s.", name, wanted, folder)
        shutil.rmtree(folder, ignore_errors=True)
        _run_uv(uv, name, "venv", "--quiet", "--python", sys.executable, str(folder))
        flags = ["--python", python, "--no-compile-bytecode"]
        if overrides:
            (folder / "overrides.txt").write_text("\n".join(overrides))
            flags += ["--overrides", str(folder / "overrides.txt")]
        _run_uv(uv, name, "pip", "install", *flags, "--", *requirements)
        whole.touch()
    return python


def _run_uv(uv: str, name: str, *arguments: str) -> None:
    """Run uv, and show its progress, but not its closing list of packages."""
    said = ""
    with subprocess.Popen(
        [uv, *arguments],
        cwd=_environments(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            said += line
            if line.startswith(("Resolved", "Downloading", "Prepared", "Installed")):
                log.info("  %s", line.rstrip())
    if process.returncode:
        raise LoadError(f"uv could not make the environment of {name}. {said.strip()[-2000:]}")
