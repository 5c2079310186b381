"""`--search s3://`, on SeaweedFS."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from adb.errors import InputError
from adb.residue.contract import Relay, StoreContract
from adb.residue.sources import SourceError
from databases import PASSWORD
from servers import CODE, TEXT, Search, s3_server, verified

pytestmark = pytest.mark.xdist_group("s3")


@pytest.fixture(scope="module")
def server():
    with s3_server() as started:
        yield started


class TestS3(StoreContract):
    many = 200

    @pytest.fixture(autouse=True)
    def bucket(self, server, monkeypatch):
        self.client, self.name, self.monkeypatch = server.client, uuid.uuid4().hex, monkeypatch
        self.client.create_bucket(Bucket=self.name)
        self.address = f"s3://{self.name}"
        monkeypatch.setattr("adb.residue.sources.s3._PAGE", 64)
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)

    def write(self, key, value, **more):
        body = json.dumps(value) if isinstance(value, dict) else value
        return self.client.put_object(Bucket=self.name, Key=key, Body=body, **more)

    def put(self, values):
        start = uuid.uuid4().hex
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self.write, (f"{start}/{n:05}" for n in range(len(values))), values))

    def state(self):
        return self.client.list_object_versions(Bucket=self.name)["Versions"]

    @contextmanager
    def refused(self):
        self.monkeypatch.setenv("AWS_ACCESS_KEY_ID", "lister")
        yield self.address

    @contextmanager
    def interrupted(self):
        with Relay("127.0.0.1", int(self.client.meta.endpoint_url.rpartition(":")[2])) as relay:
            self.monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{relay.port}")
            yield self.address, relay.cut_soon

    def test_old_versions_are_found_until_each_is_deleted(self):
        enabled = {"Status": "Enabled"}
        self.client.put_bucket_versioning(Bucket=self.name, VersioningConfiguration=enabled)
        search = Search(self.address)
        self.write("deleted", TEXT)
        self.write("overwritten", "Hello.", Metadata={"note": CODE})
        self.write("tagged", "Hello.", Tagging=f"note={CODE}")
        assert search() == {
            ("live key", "deleted", ""),
            ("live key", "overwritten", "its metadata"),
            ("live key", "tagged", "its tags"),
        }
        self.write("overwritten", "Hello again.")
        for key in ("deleted", "tagged"):
            self.client.delete_object(Bucket=self.name, Key=key)
        assert search() == {
            ("old version", "deleted", ""),
            ("old version", "overwritten", "its metadata"),
            ("old version", "tagged", "its tags"),
        }
        for each in self.state():
            self.client.delete_object(
                Bucket=self.name, Key=each["Key"], VersionId=each["VersionId"]
            )
        assert (search(), search.gaps) == (set(), set())
        assert [each.code for each in search.all_gaps] == ["server-internals"]

    def test_a_prefix_limits_the_search_and_a_name_is_searched_but_not_shown(self):
        self.write(f"in/{CODE}.txt", "Hello.")
        self.write("out/note.txt", TEXT)
        ((kind, container, part),) = Search(f"{self.address}/in/", whole=True)()
        assert (kind, part) == ("live key", "in its name")
        assert container.startswith("in/")
        assert "OBSIDIAN" not in container

    def test_a_long_text_is_streamed(self):
        self.write("log", "A line of no interest.\n" * 100_000 + TEXT)
        search = Search(self.address, whole=True)
        assert search() == {("live key", "log", "")}
        assert max(len(getattr(each, "data", "")) for each in search.source.scan(True)) < 1_100_000

    def test_an_unfinished_upload_is_a_gap(self):
        upload = {"Bucket": self.name, "Key": "half"}
        upload["UploadId"] = self.client.create_multipart_upload(**upload)["UploadId"]
        self.client.upload_part(**upload, PartNumber=1, Body=TEXT)
        search = Search(self.address)
        assert (search(), search.gaps) == (set(), {("unfinished-upload", "half")})
        self.client.abort_multipart_upload(**upload)
        assert (search(), search.gaps) == (set(), set())

    def test_refused_objects_name_the_permission_and_are_not_all_listed(self):
        self.put([TEXT] * 30)
        with self.refused() as address:
            search = Search(address, whole=True)
            search()
        wanted = f"s3:GetObject on arn:aws:s3:::{self.name}/*"
        places = [each.place.container for each in search.all_gaps if each.detail == wanted]
        assert (len(places), places[-1]) == (21, "further objects")

    def test_the_census_sees_a_loss_and_another_user_in_a_shared_object(self):
        self.write("all.jsonl", f"A note of adb-{'0f' * 16}.\nA note of Ann's.\n")
        source = Search(self.address).source
        before = source.census()
        self.client.delete_object(Bucket=self.name, Key="all.jsonl")
        assert [each.estimate for each in source.vanished(before)] == [1]

    def test_bad_input_gives_its_cause_and_no_password(self):
        with pytest.raises(SourceError, match="NoSuchBucket"):
            Search("s3://no-such-bucket")
        with pytest.raises(InputError, match="AWS_") as refusal:
            Search(f"s3://admin:with/{PASSWORD}@{self.name}")
        assert PASSWORD not in str(refusal.value)
        self.monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
        with pytest.raises(SourceError, match="SignatureDoesNotMatch"):
            Search(self.address)

    def test_verify_passes_a_sound_memory(self):
        self.monkeypatch.setenv("STORE", self.name)
        verified("InS3", self.address)
