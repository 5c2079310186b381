"""`--search s3://BUCKET/PREFIX`: every object, and every old version of one."""

import re
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from adb.errors import InputError
from adb.residue.decoders import Blob, Unread
from adb.residue.sources.base import (
    SEPARATOR,
    WINDOW,
    Source,
    SourceContext,
    SourceError,
    missing_extra,
)
from adb.residue.sources.census import Item, is_ours, items_in
from adb.residue.sources.records import chunks
from adb.residue.sources.server import addresses_of, own_files
from adb.residue.sources.streams import read_stream
from adb.schemas.residue import Kind

_PAGE = 1000
_AT_ONCE = 16
# Past this many objects with the same gap, the rest are counted as one.
_MOST_GAPS = 20
# The census opens no more objects than these to see whose they are.
_MOST_OPENED = 1000
_REFUSED = ("AccessDenied", "403")
_UNSUPPORTED = ("NotImplemented", "MethodNotAllowed", "501")
_GONE = ("NoSuchKey", "NoSuchVersion")
_HEADERS = ("ContentDisposition", "WebsiteRedirectLocation")


class _Object(NamedTuple):
    key: str
    # Nothing, where versions can't be listed.
    version: str
    kind: Kind
    size: int
    # It changes when the object is written again.
    stamp: int


class S3(Source):
    incremental = True

    def __init__(self, address: str, context: SourceContext) -> None:
        super().__init__(address, context)
        try:
            import boto3  # noqa: F401
        except ImportError:
            raise missing_extra("s3") from None
        # As in the AWS command line, a prefix is taken as it is typed.
        self._bucket, _, self._prefix = address.partition("://")[2].partition("/")
        if not re.fullmatch(r"[\w.-]+", self._bucket) or re.search(":.*@", address[5:]):
            raise InputError(
                "Give --search as s3://BUCKET or s3://BUCKET/PREFIX. The keys and the server are "
                "taken from the AWS_* variables."
            )
        self.name = f"s3://{self._bucket}/{self._prefix}".removesuffix("/")
        self._before: set[int] = set()
        self._is_others: dict[str, bool] = {}

    def open(self) -> None:
        import boto3
        from botocore.config import Config

        config = Config(
            connect_timeout=self.context.timeout,
            read_timeout=self.context.timeout,
            retries={"mode": "standard", "total_max_attempts": 3},
            max_pool_connections=_AT_ONCE,
        )
        with self._failures():
            session = boto3.Session()
            self._client = session.client("s3", config=config)
            if keys := session.get_credentials():
                self.passwords = [each for each in (keys.secret_key, keys.token) if each]
            self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)
            if not self.context.whole_history:
                self._before = {each.stamp for each in self._list() if isinstance(each, _Object)}
        url = urlsplit(self._client.meta.endpoint_url)
        host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
        self.addresses = [*addresses_of(host, port), f"{self._bucket}.{host}:{port}"]
        self.version = "S3"
        self.searched = ["every object and old version under it, with their metadata and tags"]

    def read(self, everything: bool) -> Iterator[Blob | Unread]:
        gaps = Counter[tuple[str, str]]()
        with self._failures():
            for each in chain(self._contents(everything), self._uploads(), self._replicas()):
                if isinstance(each, Unread):
                    gaps[each.code, each.why] += 1
                    if gaps[each.code, each.why] > _MOST_GAPS:
                        each = each._replace(place="further objects", part="")
                yield each
        yield own_files("no client can read them")

    def items(self) -> Iterator[Item]:
        with self._failures():
            for page in self._pages("list_objects_v2"):
                for each in page.get("Contents", ()):
                    key = each["Key"]
                    if each["Size"] and not is_ours(key.encode()) and self._holds_others(key):
                        yield Item("", "objects", key.encode())

    def _holds_others(self, key: str) -> bool:
        """An answer is kept, so that an object which gains a test user's data is not lost."""
        from botocore.exceptions import ClientError

        if key not in self._is_others and len(self._is_others) < _MOST_OPENED:
            try:
                with closing(self._client.get_object(Bucket=self._bucket, Key=key)["Body"]) as body:
                    start = body.read(WINDOW)
            except ClientError:
                return True
            items = items_in([Blob("object", key, start)])
            self._is_others[key] = len(start) == WINDOW or any(items)
        return self._is_others.get(key, True)

    def _list(self) -> Iterator[_Object | Unread]:
        from botocore.exceptions import ClientError

        try:
            for page in self._pages("list_object_versions"):
                for each in page.get("Versions", ()):
                    yield _listed(each, "live key" if each["IsLatest"] else "old version")
                for each in page.get("DeleteMarkers", ()):
                    yield _listed(each, "old version")
            return
        except ClientError as error:
            if _code(error) in _REFUSED:
                yield self._refused("old versions", "s3:ListBucketVersions")
            elif _code(error) not in _UNSUPPORTED:
                raise
        for page in self._pages("list_objects_v2"):
            yield from (_listed(each, "live key") for each in page.get("Contents", ()))

    def _contents(self, everything: bool) -> Iterator[Blob | Unread]:
        """Fetch small objects several at a time, and stream large ones alone."""
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for listed in chunks(self._list(), 4 * _AT_ONCE):
                small = []
                for each in listed:
                    if isinstance(each, Unread):
                        yield each
                    elif everything or each.stamp not in self._before:
                        self.amount["objects"] += 1
                        if each.size <= WINDOW:
                            small.append(each)
                        else:
                            yield from self._object(each)
                yield from chain.from_iterable(pool.map(list, map(self._object, small)))

    def _object(self, listed: _Object) -> Iterator[Blob | Unread]:
        from botocore.exceptions import ClientError

        blob = partial(Blob, listed.kind, listed.key)
        yield blob(listed.key.encode(), part="in its name")
        if listed.size < 0:
            return
        request = {"Bucket": self._bucket, "Key": listed.key}
        # To name even the latest version takes a further permission.
        if listed.kind == "old version":
            request["VersionId"] = listed.version
        action = "s3:GetObjectVersion" if "VersionId" in request else "s3:GetObject"
        latest = listed.version
        try:
            reply = self._client.get_object(**request)
            latest = reply.get("VersionId", latest)
            with closing(reply["Body"]) as body:
                yield from read_stream(blob(b""), body)
            texts = [reply.get(each, "") for each in _HEADERS]
            texts += chain.from_iterable(reply["Metadata"].items())
            yield blob(SEPARATOR.join(each.encode() for each in texts), part="its metadata")
            if reply.get("TagCount"):
                action += "Tagging"
                tags = self._client.get_object_tagging(**request)["TagSet"]
                texts = [text for tag in tags for text in tag.values()]
                yield blob(SEPARATOR.join(each.encode() for each in texts), part="its tags")
        except ClientError as error:
            if _code(error) in _REFUSED:
                yield self._refused(listed.key, action, "/*")
            elif _code(error) == "InvalidObjectState":
                yield Unread(listed.key, "it is archived, and must be restored first")
            elif _code(error) == "InvalidRequest":
                yield Unread(listed.key, "the server wants its encryption key", code="ciphertext")
            elif _code(error) in _GONE:
                latest = ""
            else:
                raise
        is_versioned = listed.kind == "live key" and listed.version not in ("", "null")
        if is_versioned and latest != listed.version:
            # It was deleted or replaced since it was listed.
            yield from self._object(listed._replace(kind="old version"))

    def _uploads(self) -> Iterator[Blob | Unread]:
        """A deletion leaves an unfinished upload, and to read one would be to complete it."""
        from botocore.exceptions import ClientError

        try:
            for page in self._pages("list_multipart_uploads"):
                for each in page.get("Uploads", ()):
                    yield Blob("old version", each["Key"], each["Key"].encode(), part="in its name")
                    yield Unread(each["Key"], "", code="unfinished-upload")
        except ClientError as error:
            if _code(error) in _REFUSED:
                yield self._refused("unfinished uploads", "s3:ListBucketMultipartUploads")
            elif _code(error) not in _UNSUPPORTED:
                raise

    def _replicas(self) -> Iterator[Unread]:
        from botocore.exceptions import ClientError

        try:
            reply = self._client.get_bucket_replication(Bucket=self._bucket)
        except ClientError:  # It has none, or only its owner may ask.
            return
        for rule in reply.get("ReplicationConfiguration", {}).get("Rules", ()):
            other = f"s3://{rule['Destination']['Bucket'].rpartition(':')[2]}"
            wanted = f"{other}/{self._prefix}"
            if not any(f"{wanted}/".startswith(f"{each.name}/") for each in self.others):
                yield Unread(f"its replica {other}", f"--search {wanted}", code="needs-search")

    def _pages(self, operation: str) -> Any:
        paginator = self._client.get_paginator(operation)
        return paginator.paginate(
            Bucket=self._bucket, Prefix=self._prefix, PaginationConfig={"PageSize": _PAGE}
        )

    def _refused(self, place: str, action: str, objects: str = "") -> Unread:
        detail = f"{action} on arn:aws:s3:::{self._bucket}{objects}"
        return Unread(place, detail, code="needs-permission")

    @contextmanager
    def _failures(self) -> Iterator[None]:
        from botocore.exceptions import BotoCoreError, ClientError
        from urllib3.exceptions import HTTPError

        try:
            yield
        except ClientError as error:
            raise SourceError(f"It answered {_code(error)} to {error.operation_name}.") from None
        except (BotoCoreError, HTTPError, OSError, ValueError) as error:
            # A URL in it may have an object's name.
            text = re.sub(r"(https?://[^/\s]+)/[^\s\"]*", r"\1", str(error))
            raise SourceError(f"{text.rstrip('.')}.") from None


def _listed(entry: dict[str, Any], kind: Kind) -> _Object:
    """A delete marker has no size, which is given as -1."""
    key, version = entry["Key"], entry.get("VersionId") or ""
    stamp = hash((key, version, entry.get("ETag"), entry.get("LastModified")))
    return _Object(key, version, kind, entry.get("Size", -1), stamp)


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code"))
