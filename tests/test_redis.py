"""`--search redis://` and Redis's files, on a real server."""

from pathlib import Path

import pytest

from databases import PASSWORD, redis_server
from support import free_port, leaks, left, own, refusal, rows, run, scan

redis = pytest.importorskip("redis")
pytest.importorskip("psycopg")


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
    said = run("check", "--db=sound.duckdb", "--max-leak=0.9").stdout
    assert "its snapshots, unless another --search names their folder" in said
    assert PASSWORD not in said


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
    notes = rows("check", status=1)[0]["notes"]
    assert any("BGREWRITEAOF" in each for each in notes)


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
