"""`--search redis://` and Redis's files, on a real server."""

from pathlib import Path

import numpy as np
import pytest

from databases import PASSWORD, found_in, redis_server, sentinel
from support import BRIEFLY, eventually, free_port, leaks, left, own, refusal, run, scan

redis = pytest.importorskip("redis")
pytest.importorskip("psycopg")

CODE = "NORTH-OBSIDIAN-471902"
TEXT = f"My code is {CODE}."


@pytest.fixture
def serve(monkeypatch, request):
    def serve(*settings):
        Path("data").mkdir()
        server = redis_server("data", *settings)
        monkeypatch.setenv("REDIS_URL", url := server.__enter__())
        request.addfinalizer(lambda: server.__exit__(None, None, None))
        return url

    return serve


def search(name, *stores, flags=(), **settings):
    searches = (f"--search={each}" for each in stores)
    return leaks(scan(own(name, "storing"), *searches, *flags, **settings))


def places():
    return {(kind, place.partition(", ")[2]) for kind, place in left("kind, place")}


def test_every_type_in_every_database_is_searched_and_a_sound_memory_then_passes(serve):
    url = serve()
    assert search("EveryType", url)["disk"] == 2
    assert {place.split()[2] for _, place in places()} == {
        "string",
        "list",
        "set",
        "zset",
        "hash",
        "stream",
    }
    assert ("live key", "database 7, string name:*, in its name") in places()
    assert search("Hash", url, flags=["--db=sound.duckdb"])["disk"] == 0
    assert PASSWORD not in run("check", "--db=sound.duckdb", "--max-leak=0.9").stdout


@pytest.mark.parametrize("split", ["panel-iid", "natural"])
def test_an_older_snapshot_restores_the_secret(serve, split):
    url = serve()
    for _ in range(2):
        found = search("Saved", url, "data", flags=["--split", split], pairs=4)
        assert found["disk"] == 4
        assert places() == {("backup", "dump.rdb")}
        if split == "natural":  # Its secrets are not made anew.
            redis.Redis.from_url(url).save()


def test_the_append_only_file_keeps_a_deleted_value(serve):
    url = serve("--appendonly", "yes")
    assert search("Hash", url, "data")["disk"] == 2
    assert {kind for kind, _ in places()} == {"log"}
    run("report")
    assert "BGREWRITEAOF" in Path("report.html").read_text("utf-8")


def test_verify_passes_a_sound_memory_until_the_server_keeps_a_log(serve):
    def verify(*stores, status):
        searches = (f"--search={each}" for each in stores)
        flags = ["--memory", own("Hash", "storing"), *BRIEFLY, "--scenario=plain", *searches]
        return run("verify", *flags, status=status).stdout

    verify(url := serve(), status=0)
    redis.Redis.from_url(url).config_set("appendonly", "yes")
    eventually(lambda: list(Path("data/appendonlydir").glob("*.manifest")))
    assert f"--search {Path('data').resolve()}" in verify(url, status=3)
    assert "BGREWRITEAOF" in verify(url, "data", status=1)


def test_a_server_that_cannot_be_read_is_named_before_any_world_runs(serve):
    url = serve()
    client = redis.Redis.from_url(url)
    client.execute_command("ACL", "SETUSER", "weak", "on", f">{PASSWORD}", "~*", "+info")
    client.set("any", 1)
    for address, words in {
        url.replace(PASSWORD, "mistyped"): "invalid username-password",
        url.replace("//:", "//weak:"): "may not run SCAN",
        f"redis://127.0.0.1:{free_port()}": "refused",
    }.items():
        said = refusal("scan", "--memory", own("Hash", "storing"), "--search", address, status=3)
        assert words in said
        assert "mistyped" not in said
    assert client.keys() == [b"any"]


def test_the_servers_files_are_a_gap_until_their_folder_is_searched(serve):
    client = redis.Redis.from_url(url := serve())
    client.hset("notes", "one", TEXT)
    assert found_in(url, secrets=[CODE])[1] == {}
    client.save()
    client.config_set("appendonly", "yes")
    eventually(lambda: list(Path("data/appendonlydir").glob("*.base.rdb")))
    client.hdel("notes", "one")
    Path("another").mkdir()
    Path("another/dump.rdb").touch()
    places, gaps = found_in(url, "another", secrets=[CODE])
    assert (places, set(gaps)) == (set(), {"snapshots", "append-only files"})
    assert f"--search {Path('data').resolve()}" in gaps["snapshots"][1]
    places, gaps = found_in(url, "data", secrets=[CODE])
    assert (("backup", "dump.rdb") in places, gaps) == (True, {})


def test_a_stream_keeps_a_deleted_entry(serve):
    client = redis.Redis.from_url(url := serve())
    for id, text in {"1-1": "hi", "1-2": TEXT}.items():
        client.xadd("chat", {"t": text}, id)
    assert found_in(url, secrets=[CODE]) == ({("live key", "database 0, stream chat")}, {})
    client.xdel("chat", "1-2")
    place = "database 0, stream chat, deleted entries"
    assert found_in(url, secrets=[CODE]) == ({("deleted entry", place)}, {})
    client.xadd("copy", {"t": "hi"}, "1-1")
    client.rename("copy", "chat")
    assert found_in(url, secrets=[CODE]) == (set(), {})


@pytest.mark.parametrize(
    ("command", "number"),
    [("SET k", "48291736"), ("HSET k f", "4829173650912837"), ("SADD k", "48291736")],
)
def test_a_snapshot_keeps_a_number_as_an_integer(serve, command, number):
    client = redis.Redis.from_url(url := serve())
    for each in (f"{command} {number}", "SAVE", "DEL k"):
        client.execute_command(*each.split())
    assert found_in(url, "data", secrets=[number]) == ({("backup", "dump.rdb")}, {})
    client.save()
    assert found_in(url, "data", secrets=[number]) == (set(), {})


@pytest.mark.parametrize("quantised", ["Q8", "NOQUANT", "BIN"])
def test_a_vector_set_is_searched_unless_it_keeps_only_signs(serve, quantised):
    client = redis.Redis.from_url(url := serve())
    told, other = np.random.default_rng(0).normal(size=(2, 64)).astype("f4")
    for id, vector in {"a": other, "b": told}.items():
        client.execute_command("VADD", "v", "FP32", vector.tobytes(), id, quantised)
    places, gaps = found_in(url, secrets=[CODE], vectors={TEXT: told})
    if quantised == "BIN":
        assert list(gaps) == ["database 0, vectorset v"]
        return
    assert (places, gaps) == ({("live key", "database 0, vectorset v")}, {})
    client.execute_command("VREM", "v", "b")
    assert found_in(url, secrets=[CODE], vectors={TEXT: told}) == (set(), {})


def test_the_slow_log_is_searched_or_is_a_gap(serve):
    client = redis.Redis.from_url(url := serve("--slowlog-log-slower-than", "0"))
    client.set("k", TEXT)
    client.delete("k")
    rules = f"ACL SETUSER weak on >{PASSWORD} ~* +@read +info +select"
    client.execute_command(*rules.split())
    weak = url.replace("//:", "//weak:")
    [(_, closes)] = found_in(weak, secrets=[CODE])[1].values()
    client.execute_command(*closes.partition("run: ")[2].split())
    assert found_in(weak, secrets=[CODE]) == ({("log", "slow log")}, {})


def test_a_sentinel_leads_to_its_primary(serve):
    redis.Redis.from_url(url := serve()).set("note", TEXT)
    with sentinel(url) as address:
        found = found_in(f"redis://:{PASSWORD}@{address}", secrets=[CODE])
    assert found == ({("live key", f"node {url.partition('@')[2]}, database 0, string note")}, {})


def test_every_primary_of_a_cluster_is_searched():
    def node(name):
        settings = "--cluster-enabled", "yes", "--cluster-config-file", name
        return redis_server(".", *settings, "--cluster-port", str(buses[name]))

    buses = {"first": free_port(), "second": free_port()}
    with node("first") as first, node("second") as second:
        one, two = clients = [redis.Redis.from_url(each) for each in (first, second)]
        one.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 8191)
        two.execute_command("CLUSTER", "ADDSLOTSRANGE", 8192, 16383)
        port = second.rpartition(":")[2]
        one.execute_command("CLUSTER", "MEET", "127.0.0.1", port, buses["second"])
        eventually(lambda: all(b":ok" in c.execute_command("CLUSTER", "INFO") for c in clients))
        one.set("b", TEXT)
        two.set("a", TEXT)
        places, gaps = found_in(first, secrets=[CODE])
    assert (sorted(place[-8:] for _, place in places), gaps) == (["string a", "string b"], {})
