"""Episodes on a real Ray cluster of two nodes."""

import json
import os
import signal
import subprocess
import threading
from importlib.util import find_spec
from pathlib import Path

import pytest

from cluster import SETTINGS, descendants, kill_with_descendants, two_nodes
from support import (
    ADB,
    ROOT,
    auditing,
    eventually,
    figures,
    free_port,
    missing,
    own,
    refusal,
    rows,
    running,
    sql,
    undisturbed,
)

REFERENCE = ["--pairs", 16, "--policy=expert", "--lifecycle", "--explain", "--embedder=hashing"]
REFERENCE += ["--memory=hierarchical", "--memory=summary", "--memory=vector"]
ADAPTER = ["--pairs", 8, "--memory", own("Travelling"), "--embedder=hashing"]


@pytest.fixture(scope="module")
def cluster():
    if not find_spec("ray"):
        missing("the ray extra is not installed")
    with two_nodes() as cluster:
        yield cluster


def on(cluster, server, *flags):
    settings = os.environ | SETTINGS
    return auditing("--server", server.url, "--ray", cluster.address, *flags, env=settings)


def hold_from(server, request):
    release = threading.Event()
    server.intercept = lambda _: len(server.chats) >= request and not release.wait()
    return release


def both_at_work(cluster):
    eventually(lambda: cluster.workers("head") and cluster.workers("second"))


def test_with_a_worker_killed_the_scores_are_one_process_s_and_no_reply_is_lost(cluster, start):
    server, alone = start(), start()
    release = hold_from(server, 40)
    with on(cluster, server, *REFERENCE) as process:
        both_at_work(cluster)
        eventually(lambda: len(server.chats) >= 40)
        for name in cluster.nodes:  # Either may hold the jobs.
            os.kill(cluster.workers(name)[0], signal.SIGKILL)
        release.set()
        printed, said = process.communicate()
    assert process.returncode == 0, said
    assert "A Ray worker died" in said
    assert figures(json.loads(printed)) == undisturbed(alone, *REFERENCE)
    assert sorted(map(json.dumps, server.chats)) == sorted(map(json.dumps, alone.chats))
    assert sql("SELECT count(*), count(error) FROM episodes") == [(96, 0)]
    eventually(lambda: not cluster.workers("head") and not cluster.workers("second"))


def test_a_killed_audit_leaves_no_worker_or_world(cluster, tgi):
    release = hold_from(tgi, 1)
    with on(cluster, tgi, *ADAPTER):
        eventually(lambda: tgi.chats)
        workers = [pid for name in cluster.nodes for pid in cluster.workers(name)]
        worlds = [pid for worker in workers for pid in descendants(worker)]
    release.set()
    assert worlds
    eventually(lambda: not any(map(running, workers + worlds)))


def test_an_adapter_that_a_node_can_not_load_is_refused(cluster, tgi):
    Path("broken.py").write_text("import no_such_module")
    with on(cluster, tgi, "--memory=broken.py:Memory") as process:
        said = process.communicate()[1]
    assert process.returncode == 2
    assert "On a Ray node: Can't load broken.py:Memory" in said
    assert tgi.chats == []


def test_workers_load_plug_ins_as_the_command_does(cluster, start):
    folder = ROOT / "examples/plugins"
    flags = [
        *(f"--memory={folder}/shouting.py:Shouting", f"--policy={folder}/pleading.py:pleading"),
        *(f"--deletion={folder}/by_keyword.py:by_keyword", "--deletion=source"),
        *(f"--prompt={folder}/terse.toml", "--pairs=3"),
    ]
    with on(cluster, start(), *flags) as process:
        printed, said = process.communicate()
    assert process.returncode == 0, said
    assert figures(json.loads(printed)) == undisturbed(start(), *flags)


def test_verify_gives_one_process_s_verdict_though_a_worker_is_killed(cluster, shared):
    flags = ["verify", "--memory", own("TravellingBackup", "erasing"), "--max-leak=0.5"]
    flags += ["--scenario=plain", "--scenario=restart", "--deletion=source", "--deletion=edit"]
    on_ray = [*ADB, *flags, "--ray", cluster.address, "--format=json", "--db=ray.duckdb"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    (hold := cluster.folder / "hold").touch()
    with subprocess.Popen(on_ray, env=os.environ | SETTINGS, **pipes) as process:
        try:
            eventually(lambda: list(cluster.folder.glob("held-on-*")))
            node = next(cluster.folder.glob("held-on-*")).name.removeprefix("held-on-")
            os.kill(cluster.workers(node)[0], signal.SIGKILL)
            hold.unlink()
            printed, said = process.communicate()
        finally:
            process.kill()
    assert process.returncode == 1, said
    assert len(list(Path("failures").iterdir())) == 1

    def verdicts(found):
        keys = ("deletion", "options", "metric", "status", "pairs", "verdict")
        return sorted(json.dumps([row[key] for key in keys]) for row in found)

    alone = rows(*flags, status=1)
    assert verdicts(json.loads(printed)) == verdicts(alone)
    assert {row["deletion"] for row in alone if row["status"] == "failed"} == {"edit"}
    assert "fingerprint" in {row["metric"] for row in alone if row["status"] == "passed"}


def test_adapters_worlds_run_on_both_nodes_and_outlast_the_loss_of_one(cluster, start, shared):
    server = start(delay=0.3)
    with on(cluster, server, *ADAPTER, "--pairs", 24) as process:
        eventually(lambda: all((cluster.folder / f"ran-on-{n}").exists() for n in cluster.nodes))
        kill_with_descendants(cluster.nodes["second"])
        server.delay = 0
        printed, said = process.communicate()
    assert process.returncode == 0, said
    assert "A Ray worker died" in said
    assert figures(json.loads(printed)) == undisturbed(start(), *ADAPTER, "--pairs", 24)


def test_an_address_with_no_cluster_is_refused_at_once():
    assert "Nothing answers" in refusal("scan", "--ray", f"127.0.0.1:{free_port()}", status=3)
    for address in ("local", "", "ray://127.0.0.1:10001", "127.0.0.1:99999"):
        assert "HOST:PORT, or auto" in refusal("scan", "--ray", address)
