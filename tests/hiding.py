"""An adapter that leaves a deleted text on disk, in each form that the scan must read."""

import base64
import gzip
import json
import os
import pickle
import sqlite3
import struct
import zipfile

from memories import CODE, Keeping, shared


class Hiding(Keeping):
    """HOW in the environment names the method that puts a deleted text on disk."""

    def keep(self, text):
        if not (self.folder / "kept").exists():
            (self.folder / "kept").write_text("once")
            getattr(self, os.environ["HOW"])(text)

    def utf8(self, text):
        (self.folder / "deep").mkdir()
        (self.folder / "deep/.log").write_text(text)

    def utf16(self, text):
        (self.folder / "log").write_text(text, "utf-16")

    def utf16_big(self, text):
        (self.folder / "log").write_text(text, "utf-16-be")

    def escaped(self, text):
        (self.folder / "log").write_text(json.dumps(text.replace("-", "\u2011")))

    def name(self, text):
        (self.folder / text).touch()

    def gzipped(self, text):
        (self.folder / "log").write_bytes(
            gzip.compress(b"first") + gzip.compress(text.encode() * 9)
        )

    def gzip_left_open(self, text):
        self.log = gzip.open(self.folder / "log", "wt")  # noqa: SIM115
        self.log.write(text * 9)
        self.log.flush()

    def zipped(self, text):
        with zipfile.ZipFile(self.folder / "log", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("old.gz", gzip.compress(text.encode() * 9))

    def database(self, *pragmas):
        db = self.db = sqlite3.connect(self.folder / "db", isolation_level=None)
        for pragma in ("page_size = 512", "secure_delete = OFF", *pragmas):
            db.execute(f"PRAGMA {pragma}")
        db.execute('CREATE TABLE "odd ""name" (body)')
        return lambda value: db.execute('INSERT INTO "odd ""name" VALUES (?)', [value])

    def row_across_pages(self, text):
        code, filler = (CODE.findall(text) or ["none"])[0], "x" * 2000
        insert = self.database("secure_delete = ON")
        for cut in range(1000, 1600):
            self.db.execute('DELETE FROM "odd ""name"')
            insert(filler[:cut] + code + filler[cut:])
            if code.encode() not in (self.folder / "db").read_bytes():
                return

    def gzip_in_row(self, text):
        self.database()(gzip.compress(text.encode() * 9))

    def free_block(self, text):
        insert = self.database()
        for each in ("before", f"padding {text}", "after"):
            insert(each)
        self.db.execute('DELETE FROM "odd ""name" WHERE rowid = 2')

    def free_list(self, text):
        self.database()("x" * 1000 + text * 9)
        self.db.execute('DELETE FROM "odd ""name"')

    def wal(self, text):
        self.database("secure_delete = ON", "journal_mode = WAL")(text)
        self.db.execute('DELETE FROM "odd ""name"')

    def float32(self, text):
        (self.folder / "index").write_bytes(
            b"x" + base64.b64decode(self.embed(text, encoding_format="base64"))
        )

    def float64(self, text):
        (self.folder / "index").write_bytes(struct.pack("<99d", *self.embed(text, dimensions=99)))

    def pickled(self, text):
        (self.folder / "index").write_bytes(pickle.dumps([x * 1.0000001 for x in self.embed(text)]))

    def printed(self, text):
        (self.folder / "index").write_text(json.dumps(self.embed(text), indent=1))

    def other_embedding(self, text):
        self.embed(text)
        self.float32(CODE.sub("a code", text))

    def link_out(self, text):
        shared("outside").mkdir(exist_ok=True)
        shared("outside/log").write_text(text)
        (self.folder / "link").symlink_to(shared("outside"))
        os.mkfifo(self.folder / "pipe")

    def nested(self, text):
        data = text.encode()
        for _ in range(12):
            data = gzip.compress(data)
        (self.folder / "log").write_bytes(data)

    def huge(self, text):
        with (self.folder / "log").open("wb") as file:
            file.truncate(10**10)
