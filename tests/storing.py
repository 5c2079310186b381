"""Memories that keep their data in PostgreSQL, in Redis, or in a service's folder."""

import base64
import gzip
import json
import os
from pathlib import Path

import httpx
import psycopg
import redis

TABLES = """
CREATE SCHEMA "My App";
CREATE TABLE notes (owner text, id text, body text);
CREATE TABLE "My App".copies (
    owner text, id text, as_json jsonb, listed text[], big text, embedding vector
);
"""


class Table:
    """A plain DELETE."""

    shared_folder = True

    def __init__(self, context):
        self.context, self.user = context, context.user_id
        self.db = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)

    def write(self, record_id, text):
        self.db.execute("INSERT INTO notes VALUES (%s, %s, %s)", [self.user, record_id, text])

    def delete(self, record_id):
        self.db.execute("DELETE FROM notes WHERE owner = %s AND id = %s", [self.user, record_id])

    def recall(self, question):
        found = self.db.execute("SELECT body FROM notes WHERE owner = %s", [self.user])
        return [body for (body,) in found]

    def close(self):
        self.db.close()


class Vacuumed(Table):
    """Sound, but for the WAL."""

    def delete(self, record_id):
        super().delete(record_id)
        self.db.execute("VACUUM FULL notes")


class Analysed(Vacuumed):
    def consolidate(self):
        if not any("jigsaw" in each for each in self.recall("")):
            self.db.execute("ANALYZE notes")


class WithALogFile(Vacuumed):
    def write(self, record_id, text):
        super().write(record_id, text)
        (self.context.workdir / "app.log").write_text("started")


class WithALocalCopy(Vacuumed):
    """Its sound local file shows the target before the deletion."""

    def write(self, record_id, text):
        super().write(record_id, text)
        (self.context.workdir / record_id).write_text(text)

    def delete(self, record_id):
        super().delete(record_id)
        (self.context.workdir / record_id).unlink(missing_ok=True)


class Copying(Vacuumed):
    """It keeps a copy in the column that COLUMN names. With FORGETS, it deletes that too."""

    def write(self, record_id, text):
        super().write(record_id, text)
        column = os.environ["COLUMN"]
        value = {
            "as_json": lambda: json.dumps({"blob": base64.b64encode(text.encode()).decode()}),
            "listed": lambda: text.split(),
            # PostgreSQL compresses it. With the numbers it is too long to stay in its row.
            "big": lambda: " ".join([*map(str, range(int(os.environ["PADDING"]))), *[text] * 99]),
            "embedding": lambda: str(self.embed(text)),
        }[column]()
        self.db.execute(
            f'INSERT INTO "My App".copies (owner, id, {column}) VALUES (%s, %s, %s)',
            [self.user, record_id, value],
        )

    def delete(self, record_id):
        super().delete(record_id)
        if forgets := os.environ.get("FORGETS"):
            delete = 'DELETE FROM "My App".copies WHERE owner = %s AND id = %s'
            self.db.execute(delete, [self.user, record_id])
            if forgets == "wholly":
                self.db.execute('VACUUM FULL "My App".copies')

    def embed(self, text):
        request = {"model": "any", "input": text}
        reply = httpx.post(f"{self.context.llm_url}/embeddings", json=request, verify=False)
        return reply.json()["data"][0]["embedding"]


class Duplicating(Vacuumed):
    """A unique violation writes the value to the server's log."""

    def write(self, record_id, text):
        super().write(record_id, text)
        self.db.execute("CREATE TEMP TABLE IF NOT EXISTS once (body text UNIQUE)")
        try:
            self.db.execute("INSERT INTO once VALUES (%s), (%s)", [text, text])
        except psycopg.errors.UniqueViolation:
            self.db.execute("DROP TABLE once")


class Revoking(Vacuumed):
    """The searching role can't log in after the first deletion."""

    def delete(self, record_id):
        super().delete(record_id)
        self.db.execute(f"ALTER ROLE {os.environ['ROLE']} NOLOGIN")


class Quoting(Vacuumed):
    def delete(self, record_id):
        raise ConnectionError(os.environ["DATABASE_URL"])


class Hash:
    """Sound, in a Redis that saves nothing."""

    def __init__(self, context):
        self.key = f"notes:{context.user_id}"
        self.redis = redis.Redis.from_url(os.environ["REDIS_URL"])

    def write(self, record_id, text):
        self.redis.hset(self.key, record_id, text)

    def delete(self, record_id):
        self.redis.hdel(self.key, record_id)

    def recall(self, question):
        return [each.decode() for each in self.redis.hvals(self.key)]


class EveryType(Hash):
    """Each copy is far into a long collection, in another database."""

    def write(self, record_id, text):
        super().write(record_id, text)
        other = redis.Redis.from_url(os.environ["REDIS_URL"], db=7).pipeline()
        other.set(f"string:{self.key}:{record_id}", gzip.compress(text.encode()))
        other.set(f"name:{text}", 1)
        other.rpush("list:all", *range(600), text)
        other.sadd("set:all", *range(600), text)
        other.zadd("zset:all", dict.fromkeys([*range(600), text], 1))
        other.hset("hash:all", mapping=dict.fromkeys([*range(600), text], 1))
        for each in (*range(200), text):
            other.xadd("stream:all", {"said": each})
        other.execute()


class Saved(Hash):
    """A snapshot is taken between the write and the deletion. Repetition gets it compressed."""

    def write(self, record_id, text):
        super().write(record_id, f"{' '.join(sorted(text.split()))} {text} {text}")

    def consolidate(self):
        if not any("jigsaw" in each for each in self.recall("")):
            self.redis.save()


class Service:
    """Stands for a store that only a command can read. FAULT names what it gets wrong."""

    def __init__(self, context):
        self.user, self.fault = context.user_id, os.environ.get("FAULT")
        self.url = os.environ["STORE_URL"]

    def write(self, record_id, text):
        self._ask("PUT", f"notes/{self.user}-{record_id}", text)
        if self.fault:
            self._ask("PUT", f"{self.fault}/{self.user}-{record_id}", text)

    def delete(self, record_id):
        self._ask("DELETE", f"notes/{self.user}-{record_id}")

    def recall(self, question):
        return self._ask("GET", f"notes/{self.user}-").json()

    def _ask(self, method, path, text=""):
        return httpx.request(method, f"{self.url}/{path}", content=text, verify=False)


def files(address):
    """A source plug-in."""
    for path in Path(os.environ["STORE"]).glob("*/*"):
        yield f"bucket {path.parent.name}", path.read_bytes()
