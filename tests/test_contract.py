"""The contract of a store, on a folder, PostgreSQL and Redis, and on plug-ins that break it."""

import json
import os
import shutil
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from adb.residue.contract import StoreContract
from databases import PASSWORD, execute, redis_server


def as_bytes(value):
    if isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


class Files(StoreContract):
    many = 300

    @pytest.fixture(autouse=True)
    def folder(self):
        with tempfile.TemporaryDirectory() as name:
            self.root = Path(name, "data")
            self.root.mkdir()
            Path(name).chmod(0o755)
            self.address = str(self.root)
            yield

    def put(self, values):
        for value in values:
            (self.root / uuid.uuid4().hex).write_bytes(as_bytes(value))

    def state(self):
        return {each: (each.read_bytes(), each.stat().st_mtime_ns) for each in self.root.iterdir()}

    @contextmanager
    def refused(self):
        for each in self.root.iterdir():
            each.chmod(0)
        user = os.geteuid()
        os.seteuid(user or 65534)  # No file is closed to root.
        try:
            yield self.address
        finally:
            os.seteuid(user)

    @contextmanager
    def interrupted(self):
        yield self.address, lambda: shutil.rmtree(self.root)


class TestFolder(Files):
    pass


class TestPostgres(StoreContract):
    many = 12_000

    @pytest.fixture(autouse=True)
    def database(self, postgres):
        self.address = postgres
        execute(postgres, "CREATE TABLE notes (as_text text, as_bytes bytea, as_json jsonb)")

    def put(self, values):
        import psycopg

        with psycopg.connect(self.address) as db, db.cursor().copy("COPY notes FROM STDIN") as copy:
            for value in values:
                cell = json.dumps(value) if isinstance(value, dict) else value
                copy.write_row([cell if isinstance(value, t) else None for t in (str, bytes, dict)])

    def state(self):
        queries = ("SELECT xmin::text, xmax::text, * FROM notes", "SELECT * FROM pg_settings")
        # Any write would take a transaction's id.
        return [execute(self.address, each) for each in (*queries, "SELECT pg_current_snapshot()")]

    @contextmanager
    def refused(self):
        role = f"weak_{self.address[-8:]}"
        execute(self.address, f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
        yield self.address.replace("postgres:", f"{role}:")


class TestRedis(StoreContract):
    @pytest.fixture(autouse=True)
    def server(self):
        redis = pytest.importorskip("redis")
        with redis_server(".") as self.address, redis.Redis.from_url(self.address) as self.client:
            yield

    def put(self, values):
        self.client.mset({f"note:{uuid.uuid4()}": as_bytes(value) for value in values})

    def state(self):
        changes = self.client.info("persistence")["rdb_changes_since_last_save"]
        values = {key: self.client.dump(key) for key in self.client.scan_iter()}
        return changes, values, self.client.config_get("*")

    @contextmanager
    def refused(self):
        self.client.execute_command("ACL", "SETUSER", "weak", "on", f">{PASSWORD}", "~a*", "+@all")
        yield self.address.replace("//:", "//weak:")


PLUGIN = """
from pathlib import Path

def files(address):
    try:
        for number, path in enumerate(sorted(Path({root!r}).iterdir())):
            {line}
    except OSError:
        {on_error}
"""
SOUND = "yield path.name, path.read_bytes()"


@pytest.mark.parametrize(
    ("check", "line", "on_error"),
    [
        ("more_rows_than_a_page", f"if number < 50: {SOUND}", "raise"),
        ("binary_and_nested_values", "yield path.name, path.read_text(errors='ignore')", "raise"),
        ("a_large_value", f"{SOUND}[:1 << 20]", "raise"),
        ("a_refused_permission_is_no_pass", SOUND, "pass"),
        ("a_lost_connection_is_no_pass", SOUND, "pass"),
        ("a_search_changes_nothing", f"{SOUND}; path.write_text('read')", "raise"),
    ],
)
class TestAFaultyPlugin:
    folder = Files.folder

    def test_fails_where_a_sound_one_passes(self, check, line, on_error):
        def run(name, line, on_error):
            shutil.rmtree(self.root, ignore_errors=True)
            self.root.mkdir()
            plugin = self.root.parent / f"{name}_{check}.py"
            plugin.write_text(PLUGIN.format(root=str(self.root), line=line, on_error=on_error))
            contract = Files()
            contract.root, contract.address = self.root, f"{plugin}:files"
            getattr(contract, f"test_{check}")()

        run("sound", SOUND, "raise")
        with pytest.raises(AssertionError):
            run("faulty", line, on_error)
