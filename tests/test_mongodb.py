"""`--search mongodb://`, on a replica set."""

import gzip
import random
import time
import uuid
from contextlib import contextmanager

import pytest

from adb.residue.contract import StoreContract
from databases import PASSWORD
from servers import CODE, TEXT, Search, find, mongodb_server, verified

pytestmark = pytest.mark.xdist_group("mongodb")
USERS = {"reader": ["readAnyDatabase", "clusterMonitor"], "stranger": []}
USERS["owner"] = [{"role": "read", "db": "app"}]


@pytest.fixture(scope="module")
def server():
    with mongodb_server() as started:
        for name, roles in USERS.items():
            started.client.admin.command("createUser", name, pwd=PASSWORD, roles=roles)
        yield started


def fresh_code():
    """The oplog still has those of earlier tests."""
    return f"CODE-{uuid.uuid4().hex}"


class TestMongoDB(StoreContract):
    @pytest.fixture(autouse=True)
    def database(self, server):
        self.client, self.db, self.port = server.client, server.client.app, server.port
        self.address = self.url("reader")
        yield
        for name in ("app", "other"):
            self.client.drop_database(name)

    def url(self, user, database="app", password=PASSWORD):
        options = "authSource=admin&directConnection=true"
        return f"mongodb://{user}:{password}@127.0.0.1:{self.port}/{database}?{options}"

    def put(self, values):
        self.db.notes.insert_many({"value": each} for each in values)

    def state(self):
        logged = self.client.local["oplog.rs"].count_documents({"ns": {"$regex": "^(app|admin)"}})
        return logged, list(self.db.notes.find()), list(self.db.list_collections())

    @contextmanager
    def refused(self):
        yield self.url("stranger")

    def test_a_deleted_document_is_in_the_oplog_and_in_a_snapshot(self):
        search = Search(self.address, code=(code := fresh_code()))
        self.db.notes.insert_many([{"text": code}, {"text": "Hello."}])
        self.db.dropped.insert_one({"deep": [{"text": code}]})
        logged = {("wal", "oplog", "app.notes"), ("wal", "oplog", "app.dropped")}
        assert search() == logged | {
            ("live row", "collection app.notes", "text"),
            ("live row", "collection app.dropped", "deep"),
        }
        time.sleep(1)  # One snapshot serves all the changes of a second.
        self.db.notes.delete_many({})
        self.db.dropped.drop()
        assert (search(), search.gaps) == (logged, set())
        assert Search(self.address, whole=True, code=code)() == logged | {
            ("old version", "collection app.notes", "text"),
            ("old version", "collection app.dropped", "deep"),
        }

    def test_pre_images_and_the_profiler_are_read_or_are_a_gap(self):
        self.db.create_collection("notes", changeStreamPreAndPostImages={"enabled": True})
        self.db.notes.insert_one({"text": (code := fresh_code())})
        self.db.command("profile", 2)
        self.db.notes.delete_one({"text": code})
        self.db.command("profile", 0)
        search, images = Search(self.address, code=code), "change streams' pre-images"
        assert ("log", "collection app.system.profile", "command") in search()
        assert search.gaps == {("needs-grant", images)}

        resource = {"db": "config", "collection": "system.preimages"}
        privileges = [{"resource": resource, "actions": ["find"]}]
        self.client.admin.command("createRole", "readPreimages", roles=[], privileges=privileges)
        self.client.admin.command("grantRolesToUser", "reader", roles=["readPreimages"])
        assert ("old version", images, "text") in search()
        assert not search.gaps

    def test_a_gridfs_file_is_read_whole(self):
        import gridfs

        noise = random.Random(0).randbytes(3000).hex()
        file = gzip.compress(f"{noise} {(code := fresh_code())}".encode())
        gridfs.GridFSBucket(self.db, chunk_size_bytes=1000).upload_from_stream("a.gz", file)
        search = Search(self.address, code=code)
        assert (search(), search.gaps) == (
            {("live row", "collection app.fs.chunks", "data")},
            set(),
        )

    def test_an_encrypted_field_is_a_gap(self):
        import bson

        self.put([{"card": bson.Binary(bytes(40), 6)}])
        (search := Search(self.address))()
        assert search.gaps == {("ciphertext", "collection app.notes")}

    def test_another_database_is_a_gap_until_it_is_named(self):
        self.client.other.copies.insert_one({"text": (code := fresh_code())})
        search = Search(self.address, code=code)
        assert (search(), search.gaps) == (set(), {("needs-search", "database other")})
        search = Search(self.address, self.url("reader", "other"), code=code)
        assert (search(), search.gaps) == (set(), set())
        search = Search(self.url("reader", ""), code=code)
        assert search() == {("live row", "collection other.copies", "text")}

    def test_a_user_of_one_database_is_told_the_roles_that_it_lacks(self):
        self.put([TEXT])
        search = Search(self.url("owner"))
        assert search() == {("live row", "collection app.notes", "value")}
        assert {"other databases", "oplog", "slow-query log"} <= {p for _, p in search.gaps}
        (grant,) = {each.detail for each in search.all_gaps if each.code == "needs-grant"}
        assert all(each in grant for each in ['"owner"', *USERS["reader"]])
        assert [each.unit for each in search.source.census()] == ["documents"]

    def test_find_and_verify(self, monkeypatch):
        monkeypatch.setenv("STORE", self.url("root"))
        assert "oplog" in verified("InMongoDB", self.address, "*oplog*")
        self.put([CODE])
        assert "collection app.notes" in find(self.address, status=1)
        screen = find(self.url("reader", password=f"not-{PASSWORD}"), status=3)
        assert "AuthenticationFailed" in screen
