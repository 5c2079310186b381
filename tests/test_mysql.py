"""`--search mysql://` and `mariadb://`, on both servers."""

import json
import uuid
from contextlib import contextmanager

import pytest

from adb.errors import InputError
from adb.residue.contract import StoreContract
from adb.residue.sources import SourceError
from databases import PASSWORD
from servers import CODE, TEXT, Search, find, mysql_server, verified
from support import eventually

GRANTS = {
    "reader": "SELECT, PROCESS, REPLICATION SLAVE, REPLICATION CLIENT ON *.*",
    "writer": "ALL ON app.*",
    "stranger": "INSERT ON app.*",
}
LIVE, LOGGED = ("live row", "table app.notes", "column body"), ("wal", "binary log")


class Shared(StoreContract):
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls):
        with mysql_server(cls.scheme) as started:
            for name, grant in GRANTS.items():
                started.execute(f"CREATE USER {name} IDENTIFIED BY '{PASSWORD}'")
                started.execute(f"GRANT {grant} TO {name}")
            yield started

    @pytest.fixture(autouse=True)
    def database(self, server):
        self.server, self.execute = server, server.execute
        self.address = self.url("reader")
        # The logs still have the codes of earlier tests.
        self.code = f"CODE-{uuid.uuid4().hex}"
        self.execute("CREATE DATABASE app CHARACTER SET utf8mb4")
        self.execute("USE app")
        self.execute("CREATE TABLE notes (id SERIAL, body longtext, data longblob, nested json)")
        yield
        self.execute("DROP DATABASE app")
        self.execute("DROP DATABASE IF EXISTS other")
        if self.scheme == "mysql":
            for table in ("summary_by_digest", "history"):
                self.execute(f"TRUNCATE performance_schema.events_statements_{table}")

    def url(self, user, database="app", password=PASSWORD):
        return f"{self.scheme}://{user}:{password}@127.0.0.1:{self.server.port}/{database}"

    def put(self, values):
        rows = [
            (
                each if isinstance(each, str) else None,
                each if isinstance(each, bytes) else None,
                json.dumps(each) if isinstance(each, dict) else None,
            )
            for each in values
        ]
        self.execute("INSERT INTO notes (body, data, nested) VALUES (%s, %s, %s)", *rows)

    def state(self):
        statements = ["SELECT * FROM notes", "SHOW BINARY LOGS", "SHOW GLOBAL VARIABLES"]
        return [self.execute(each) for each in statements]

    @contextmanager
    def refused(self):
        yield self.url("stranger")

    def search(self, *addresses, **settings):
        return Search(*addresses or [self.address], code=self.code, **settings)

    def purge(self):
        self.execute("FLUSH BINARY LOGS")

        def is_purged():  # MariaDB keeps a file until its transactions are on disk.
            self.execute(f"PURGE BINARY LOGS TO '{self.execute('SHOW BINARY LOGS')[-1][0]}'")
            return len(self.execute("SHOW BINARY LOGS")) == 1

        eventually(is_purged)

    def test_a_deleted_row_is_in_the_binary_log_until_that_is_purged(self):
        search = self.search()
        self.execute("FLUSH BINARY LOGS")
        self.put([self.code])
        assert {LIVE, (*LOGGED, "table app.notes")} <= search()
        self.execute("DELETE FROM notes")
        self.execute("FLUSH BINARY LOGS")
        found = self.search(whole=True)()
        assert (*LOGGED, "table app.notes") in found
        assert LIVE not in found
        self.purge()
        assert not any(each[:2] == LOGGED for each in self.search(whole=True)())
        search()
        assert search.gaps == {("history-lost", "binary log")}

    def test_a_compressed_log_and_an_event_of_several_packets_are_read(self):
        search = self.search()
        self.execute(self.compression.format("ON"))
        self.put(["Padding. " * 200 + self.code + " Padding." * 200])
        self.execute(self.compression.format("OFF"))
        assert any(each[:2] == LOGGED for each in search())

        search = self.search()
        self.execute("CREATE TABLE wide (a longtext, b longtext, c text)")
        long = "repeat('Padding. ', 1000000)"
        self.execute(f"INSERT INTO wide VALUES ({long}, {long}, '{self.code}')")
        self.execute("DROP TABLE wide")
        logged = [each for each in search.source.scan(False) if each[:2] == LOGGED]
        assert any(self.code.encode() in each.data[1 << 24 :] for each in logged)
        self.purge()

    def test_an_invisible_column_a_histogram_and_logged_statements_are_read(self):
        self.execute("CREATE TABLE `odd ``name` (n int, hidden varchar(40) INVISIBLE)")
        self.execute("SET GLOBAL log_output = 'TABLE', GLOBAL general_log = ON")
        self.execute(f"INSERT INTO `odd ``name` (hidden) VALUES ('{self.code}')")
        self.execute("SET GLOBAL general_log = OFF")
        self.execute(f"ANALYZE TABLE `odd ``name` {self.histogram}")
        search = self.search()
        assert ("live row", "table app.odd `name", "column hidden") in search()
        self.execute("DELETE FROM `odd ``name`")
        assert {
            ("statistics", "histograms", "app.odd `name.hidden"),
            ("log", "table mysql.general_log", ""),
        } <= search()

    def test_the_words_of_a_full_text_index_are_a_gap_until_the_server_shows_them(self):
        self.execute("CREATE FULLTEXT INDEX words ON notes (body)")
        self.put([f"My code is {self.code}."])
        self.execute("DELETE FROM notes")
        (search := self.search())()
        (setting,) = [each.detail for each in search.all_gaps if each.code == "needs-grant"]
        self.execute(setting)
        assert ("index", "table app.notes", "full-text index") in search()
        assert not search.gaps

    def test_each_gap_of_a_lesser_user_is_closed_by_its_grant(self):
        self.execute("CREATE DATABASE other")
        self.execute(f"CREATE TABLE other.copies SELECT '{self.code}' AS body")
        self.execute(f"CREATE USER lesser IDENTIFIED BY '{PASSWORD}'")
        self.execute("GRANT SELECT (id) ON app.notes TO lesser")
        self.put([self.code])
        search = self.search(self.url("lesser"))
        assert not search()
        assert {"other databases", "database app", "binary log"} <= {p for _, p in search.gaps}
        assert search.source.census()[0].unit == "places that can't be read"
        for each in search.all_gaps:
            if each.code == "needs-grant":
                self.execute(each.detail)
        assert LIVE in search()
        assert search.gaps == {("needs-search", "database other")}
        search = self.search(self.url("lesser", ""))
        assert ("live row", "table other.copies", "column body") in search()
        assert not search.gaps

    def test_the_servers_files_are_a_gap_until_their_folder_is_named(self):
        (search := self.search())()
        assert [each.detail for each in search.all_gaps] == [f"--search {self.server.folder}/"]
        (search := self.search(self.address, self.server.folder))()
        assert not search.all_gaps

    def test_bad_input_gives_its_cause(self):
        with pytest.raises(SourceError, match="Unknown database"):
            Search(self.url("reader", "misspelt"))
        with pytest.raises(InputError, match="ssl_ca"):
            Search(f"{self.address}?sslmode=require")
        assert "Access denied" in find(self.url("reader", password=f"not-{PASSWORD}"), status=3)

    def test_find(self):
        self.put([TEXT])
        assert "table app.notes" in find(self.address, status=1)


@pytest.mark.xdist_group("mysql")
class TestMySQL(Shared):
    scheme = "mysql"
    compression = "SET binlog_transaction_compression = {}"
    histogram = "UPDATE HISTOGRAM ON hidden"

    def test_a_database_that_is_revoked_from_a_global_grant_is_a_gap(self):
        self.execute("CREATE DATABASE other")
        self.execute("SET GLOBAL partial_revokes = ON")
        self.execute("REVOKE SELECT ON other.* FROM reader")
        (search := self.search())()
        self.execute("GRANT SELECT ON *.* TO reader")
        assert ("needs-grant", "other databases") in search.gaps

    def test_verify(self, monkeypatch):
        self.execute("CREATE TABLE kept (owner text, id text, body text)")
        monkeypatch.setenv("STORE", f"{self.server.port} {PASSWORD}")
        accepted = "*binary log*", "*performance_schema*"
        assert "binary log" in verified("InMySQL", self.address, *accepted)


@pytest.mark.xdist_group("mariadb")
class TestMariaDB(Shared):
    scheme = "mariadb"
    compression = "SET GLOBAL log_bin_compress = {}"
    histogram = "PERSISTENT FOR COLUMNS (hidden) INDEXES ()"

    def test_a_versioned_table_keeps_a_deleted_row_until_its_history_is_deleted(self):
        self.execute("CREATE TABLE past (body text) WITH SYSTEM VERSIONING")
        self.execute("INSERT INTO past VALUES (%s)", [CODE], ["Hello."])
        search = Search(self.address)
        assert search() == {("live row", "table app.past", "column body")}
        self.execute("DELETE FROM past WHERE body <> 'Hello.'")
        assert ("old version", "table app.past", "column body") in search()
        self.execute("DELETE HISTORY FROM past")
        assert {kind for kind, _, _ in search()} == {"wal"}
