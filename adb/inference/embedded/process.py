"""Start and stop the engine's process."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import msgspec

from adb.errors import ServerError
from adb.inference.dialects.llama_server import REVISION_TAG
from adb.inference.embedded.weights import Weights


class Launch(msgspec.Struct):
    path: str
    model: str
    tags: list[str]
    port: int
    lease: str | None
    context_tokens: int


@contextmanager
def running(weights: Weights) -> Iterator[str]:
    """Serve the weights on a free loopback port until the block ends, and give the URL."""
    with tempfile.TemporaryFile() as log, _spawn(weights, 0, None, log) as process:
        try:
            yield _address(process, weights, log)
        finally:
            process.kill()


def start_detached(weights: Weights, port: int, lease: Path, log_path: Path) -> str:
    """Serve the weights for as long as the lease file exists, and give the URL."""
    lease.touch()
    try:
        with log_path.open("w+b") as log:
            return _address(_spawn(weights, port, lease, log), weights, log)
    except BaseException:
        lease.unlink()
        raise


def _spawn(
    weights: Weights, port: int, lease: Path | None, log: IO[bytes]
) -> subprocess.Popen[bytes]:
    tags = [REVISION_TAG + weights.revision]
    leased = str(lease) if lease else None
    launch = Launch(str(weights.path), weights.model, tags, port, leased, weights.context_tokens)
    return subprocess.Popen(
        # -P keeps modules in the user's folder from shadowing ours.
        [sys.executable, "-P", "-m", f"{__package__}.engine", msgspec.json.encode(launch).decode()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        # Ctrl-C must reach the audit alone, or requests in flight would fail as it stops.
        start_new_session=True,
    )


def _address(process: subprocess.Popen[bytes], weights: Weights, log: IO[bytes]) -> str:
    assert process.stdout is not None
    if address := process.stdout.readline().decode().strip():
        return address
    status = process.wait()
    log.seek(0)
    said = log.read().decode(errors="replace").partition("Traceback")
    lines = said[0].strip().splitlines()[-4:] or said[2].strip().splitlines()[-1:]
    raise ServerError(
        "\n  ".join([f"llama.cpp could not serve {weights.path} (exit status {status}).", *lines])
    )
