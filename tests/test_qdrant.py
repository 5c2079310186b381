"""`--search qdrant://`, on Qdrant's local mode behind the routes of its REST API.

Every request and reply goes through the client's models, which are generated from the API's spec.
"""

import base64
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import numpy as np
import pytest

from adb.errors import InputError
from adb.residue.contract import StoreContract
from databases import PASSWORD
from servers import CODE, TEXT, Search, find, installed, verified

PLACE = "collection notes"
VECTOR = np.random.default_rng(0).normal(size=64).astype("float32")


class Routes(BaseHTTPRequestHandler):
    """The key `limited` is as a token for no collection, and with no key all is allowed."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        parts, key = urlsplit(self.path).path.split("/")[1:], self.headers.get("api-key", PASSWORD)
        status, reply = 200, {"title": "qdrant", "version": "local"}
        if parts != [""] and key not in (PASSWORD, "limited"):
            status, reply = 401, {"status": {"error": "Invalid API key or JWT"}}
        elif key == "limited" and parts not in ([""], ["collections"]):
            status, reply = 403, {"status": {"error": "Forbidden"}}
        elif parts != [""]:
            with self.server.lock:
                result = self.result(parts, body) if key == PASSWORD else {"collections": []}
            reply = {"result": result, "status": "ok", "time": 0}
        data = json.dumps(reply, default=lambda model: model.model_dump(mode="json")).encode()
        self.send_response(status)
        self.send_header("content-length", len(data))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = answer

    def result(self, parts, body):
        from qdrant_client import models

        local, server = self.server.local, self.server
        match self.command, *parts:
            case "GET", "collections":
                return local.get_collections()
            case "GET", "collections", name:
                info = local.get_collection(name)
                if server.most:
                    strict = models.StrictModeConfigOutput(
                        enabled=True, max_query_limit=server.most
                    )
                    info.config.strict_mode_config = strict
                info.update_queue = models.UpdateQueueInfo(length=server.queued)
                return info
            case ("GET", "snapshots") | ("GET", "collections", _, "snapshots"):
                return [models.SnapshotDescription(name=n, size=1) for n in server.snapshots]
            case "POST", "collections", name, "points", "scroll":
                asked = models.ScrollRequest.model_validate_json(body)
                assert asked.limit <= (server.most or asked.limit)
                own = {"offset": asked.offset, "with_vectors": asked.with_vector or False}
                points, offset = local.scroll(name, limit=asked.limit, **own)
                return models.ScrollResult(points=points, next_page_offset=offset)
            case "PUT", "collections", name, "points":
                return local.upsert(name, models.PointsList.model_validate_json(body).points)
            case "POST", "collections", name, "points", "delete":
                return local.delete(name, models.PointIdsList.model_validate_json(body))
        raise AssertionError(f"no route {self.command} {parts}")

    def log_message(self, *_):
        pass


def collection(client, name, **settings):
    from qdrant_client.models import VectorParams

    client.create_collection(name, {"dense": VectorParams(size=64, distance="Cosine", **settings)})


def point(payload, vector=None):
    from qdrant_client.models import PointStruct

    vectors = {} if vector is None else {"dense": vector.tolist()}
    return PointStruct(id=str(uuid.uuid4()), vector=vectors, payload=payload)


def forms(search):
    search.finder.learn({TEXT: VECTOR})
    search()
    return {(each.place.kind, each.form) for each in search.matches}


class TestQdrant(StoreContract):
    many = 1200

    @pytest.fixture(autouse=True)
    def served(self):
        self.local = installed("qdrant_client").QdrantClient(":memory:")
        collection(self.local, "notes")
        with ThreadingHTTPServer(("127.0.0.1", 0), Routes) as server, ThreadPoolExecutor() as pool:
            server.local, server.lock = self.local, threading.Lock()
            server.most, server.queued, server.snapshots = None, 0, []
            self.server = server
            self.address = f"qdrant://:{PASSWORD}@127.0.0.1:{server.server_port}"
            pool.submit(server.serve_forever, 0.02)
            yield
            server.shutdown()

    def put(self, values):
        as_json = (base64.b64encode(v).decode() if isinstance(v, bytes) else v for v in values)
        self.local.upsert("notes", [point({"value": each}) for each in as_json])

    def state(self):
        return self.local.get_collections(), self.local.scroll("notes", limit=100)

    @contextmanager
    def refused(self):
        yield self.address.replace(PASSWORD, "limited")

    def test_a_vector_that_outlives_its_text_is_found(self):
        self.local.upsert("notes", [point({}, VECTOR)])
        assert forms(Search(self.address)) == {("live row", "embedding")}

    def test_pages_keep_to_the_limit_of_strict_mode(self):
        self.server.most = 3
        self.put([*["Hello."] * 20, TEXT])
        assert Search(self.address)() == {("live row", PLACE, "value")}

    def test_snapshots_queued_updates_coarse_vectors_and_other_collections_are_gaps(
        self, monkeypatch
    ):
        monkeypatch.setattr("adb.residue.sources.qdrant._LONGEST_WAIT", 0)
        collection(self.local, "coarse", datatype="uint8")
        (search := Search(self.address))()
        assert search.gaps == {("unread", "collection coarse")}
        self.server.snapshots, self.server.queued = ["nightly"], 1
        (search := Search(f"{self.address}/notes"))()
        assert search.gaps == {
            ("needs-search", "collection coarse"),
            ("needs-restore", "the server's snapshots"),
            ("needs-restore", PLACE),
            ("unread", PLACE),
        }

    def test_find_and_verify(self, monkeypatch):
        monkeypatch.setenv(
            "STORE", f"http://127.0.0.1:{self.server.server_port}/collections/notes/"
        )
        verified("InQdrant", self.address)
        find(self.address, status=3)
        find(self.address, "--client-only", status=0)
        self.put([CODE])
        assert PLACE in find(self.address, status=1)
        assert "401" in find(self.address.replace(PASSWORD, f"not-{PASSWORD}"), status=3)


def test_local_mode_is_searched_as_a_folder_while_its_client_holds_it():
    with closing(installed("qdrant_client").QdrantClient(path="local")) as client:
        collection(client, "notes")
        client.upsert("notes", [point({"text": TEXT}, VECTOR)])
        assert {("live row", "text"), ("live row", "embedding")} <= forms(Search("local"))
    with pytest.raises(InputError, match="its folder"):
        Search("qdrant:///srv/local")
