"""`--search opensearch://` and `elasticsearch://`, both on OpenSearch."""

import base64
import json
from contextlib import contextmanager

import pytest

from adb.errors import InputError
from adb.residue.contract import StoreContract
from databases import PASSWORD
from servers import CODE, TEXT, Search, find, installed, opensearch_server, verified
from support import free_port

pytestmark = pytest.mark.xdist_group("opensearch")
PLACE = "index notes"


@pytest.fixture(scope="module")
def server():
    with opensearch_server() as started:
        yield started


class Shared(StoreContract):
    @pytest.fixture(autouse=True)
    def index(self, server):
        installed(self.client)
        self.send, self.port = server.send, server.port
        self.address = f"{self.scheme}://adb:{PASSWORD}@127.0.0.1:{server.port}"
        fields = {"user": {"type": "keyword"}, "text": {"type": "keyword", "index": False}}
        fields["text"]["doc_values"] = False
        self.create("notes", {"dynamic": False, "properties": fields})
        yield
        self.send("DELETE", "/*")

    def create(self, name, mappings, **settings):
        settings = {"number_of_replicas": 0, "refresh_interval": "200ms", **settings}
        self.send("PUT", f"/{name}", {"mappings": mappings, "settings": settings})

    def bulk(self, index, actions, refresh="false"):
        lines = "".join(f"{json.dumps(each)}\n" for action in actions for each in action)
        headers = {"content-type": "application/x-ndjson"}
        reply = self.send(
            "POST", f"/{index}/_bulk?refresh={refresh}", content=lines, headers=headers
        )
        assert not reply["errors"]

    def put(self, values):
        """With no refresh, for which the search has to wait."""
        as_json = (base64.b64encode(v).decode() if isinstance(v, bytes) else v for v in values)
        self.bulk("notes", ([{"index": {}}, {"value": each}] for each in as_json))

    def state(self):
        self.send("POST", "/_refresh")
        stats = self.send("GET", "/_stats")["_all"]["total"]
        hits = self.send("GET", "/_search?size=100")["hits"]["hits"]
        return self.send("GET", "/*"), hits, stats["docs"], stats["search"]["open_contexts"]

    @contextmanager
    def refused(self):
        """This build has no users. A block gives the same status as a missing permission."""
        self.send("PUT", "/notes/_settings", {"index.blocks.read": True})
        yield self.address
        self.send("PUT", "/notes/_settings", {"index.blocks.read": False})

    def test_find(self):
        self.put([TEXT])
        assert PLACE in find(self.address, status=1)
        find(self.address.replace(str(self.port), str(free_port())), status=3)
        with pytest.raises(InputError, match=r"\+https"):
            Search(self.address.replace("://", "+tls://"))


class TestElasticsearchClient(Shared):
    scheme, client = "elasticsearch", "elastic_transport"


class TestOpenSearch(Shared):
    scheme, client = "opensearch", "opensearchpy"

    def test_deleted_keywords_are_found_and_deleted_words_are_a_gap(self, monkeypatch):
        monkeypatch.setattr("adb.residue.sources.opensearch._TERMS_AT_ONCE", 8)
        self.create("people", {}, number_of_shards=2)
        names = [*(f"A{n}" for n in range(60)), CODE, *(f"Z{n}" for n in range(900))]
        self.bulk("people", ([{"index": {"_id": n}}, {"name": v}] for n, v in enumerate(names)))
        search = Search(self.address)
        assert (search(), search.gaps) == ({("live row", "index people", "name")}, set())
        self.bulk("people", ([{"delete": {"_id": n}}] for n in range(61)))
        assert search() == {("index", "index people", "name.keyword")}
        assert search.gaps == {("deleted-words", "index people")}
        self.send("DELETE", "/people")
        assert (search(), search.gaps) == (set(), set())

    def test_what_no_search_shows_is_a_gap(self):
        self.create("unrefreshed", {}, refresh_interval=-1)
        self.send("POST", "/unrefreshed/_doc", {"text": TEXT})
        self.create("sourceless", {"_source": {"excludes": ["text"]}})
        self.create("closed", {})
        self.send("POST", "/closed/_close")
        point = self.send("POST", "/notes/_search/point_in_time?keep_alive=5m")["pit_id"]
        search = Search(self.address)
        assert not search()
        self.send("DELETE", "/_search/point_in_time", {"pit_id": [point]})
        names = ("unrefreshed", "sourceless", "closed", "notes")
        assert search.gaps == {("unread", f"index {each}") for each in names}

    def test_a_hidden_index_a_stored_field_and_a_snapshot(self):
        fields = {"text": {"type": "keyword", "store": True}}
        self.create("unlisted", {"_source": {"enabled": False}, "properties": fields}, hidden=True)
        self.send("POST", "/unlisted/_doc", {"text": TEXT})
        self.send("PUT", "/_snapshot/nightly", {"type": "fs", "settings": {"location": "nightly"}})
        self.send("PUT", "/_snapshot/nightly/first?wait_for_completion=true")
        whole, limited = Search(self.address), Search(f"{self.address}/not*")
        found, _ = whole(), limited()
        for path in ("/_snapshot/nightly", "/unlisted"):
            self.send("DELETE", path)
        assert found == {("live row", "index unlisted", "text")}
        snapshot = "needs-restore", "snapshot repository nightly"
        assert limited.gaps == {snapshot, ("needs-search", "index unlisted")}

    def test_verify(self, monkeypatch):
        monkeypatch.setenv("STORE", f"http://127.0.0.1:{self.port}/notes/")
        verified("InOpenSearch", self.address)
