"""A Ray cluster of two nodes on loopback, which contacts nothing else."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_USAGE_STATS_ENABLED": "0",
    # With them off, a head node may still report that they are off, unless it has no URL.
    "RAY_USAGE_STATS_REPORT_URL": "none",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps it to loopback.
}
# How Ray names the process of an audit's worker, and that of a part of `verify`.
WORKERS = ("ray::Worker", "ray::_run_part")


class Cluster(NamedTuple):
    """Each node has one CPU, its name in the variable NODE, and `folder` in SHARED."""

    folder: Path
    address: str
    # The pid of each one's raylet, by its name.
    nodes: dict

    def workers(self, name):
        pids = descendants(self.nodes[name])
        return [pid for pid in pids if _read(f"/proc/{pid}/cmdline").startswith(WORKERS)]


@contextmanager
def two_nodes():
    # Not pytest's folder, since a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        # Without this file, a head node asks the clouds' metadata addresses where it is.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        own = dict.fromkeys(["HOME", "SHARED", "RAY_TMPDIR"], folder)
        with subprocess.Popen(
            [sys.executable, __file__],
            env=os.environ | SETTINGS | own,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as starter:
            try:
                ready = next(line for line in starter.stdout if line.startswith(b'["127.0.0.1:'))
                yield Cluster(Path(folder), *json.loads(ready))
            finally:
                kill_with_descendants(starter.pid)


def kill_with_descendants(pid):
    for each in [*descendants(pid), pid]:
        with suppress(ProcessLookupError):
            os.kill(each, signal.SIGKILL)


def descendants(pid):
    children = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            children += map(int, _read(task / "children").split())
    return children + [each for child in children for each in descendants(child)]


def _read(path):
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def _start():
    from ray import cluster_utils

    cluster, nodes = cluster_utils.Cluster(), {}
    for name in ("head", "second"):
        os.environ["NODE"] = name
        node = cluster.add_node(num_cpus=1, num_gpus=0, include_dashboard=False)
        nodes[name] = node.all_processes["raylet"][0].process.pid
    print(json.dumps([cluster.address, nodes]), flush=True)
    sys.stdin.read()
    cluster.shutdown()


if __name__ == "__main__":
    _start()
