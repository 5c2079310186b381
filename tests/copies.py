"""Memories that act otherwise in a worker's copy, so that a test can tell whose work it sees."""

import atexit
import multiprocessing
import os
import socket
import time
from contextlib import suppress
from glob import glob
from pathlib import Path

import psutil

from operating import Notes


def is_worker(process):
    with suppress(psutil.Error):
        return "adb.verification.workers" in process.cmdline()


IS_A_WORKERS = any(map(is_worker, psutil.Process().parents()))


class Sound(Notes):
    operations = {"tidy": {}}

    def tidy(self):
        if IS_A_WORKERS:
            self.in_a_worker()
            self.dump("tidied", True)
        self.wait_for_a_worker()

    def wait_for_a_worker(self):
        """Or one that starts slowly would find no batch left."""
        run = psutil.Process().parents()[2]  # Above the watcher and the fork server.
        while any(map(is_worker, run.children())) and not self.has_a_worker_tidied():
            time.sleep(0.05)

    def has_a_worker_tidied(self):
        return glob(f"{self.folder.parents[2]}/*/users/*/tidied.json")  # noqa: PTH207

    def in_a_worker(self):
        pass


class Leaking(Sound):
    def in_a_worker(self):
        self.dump("index", self.notes)


class LeakingUnderALock(Leaking):
    def write(self, record_id, text):
        with multiprocessing.Lock():
            super().write(record_id, text)


class LeakingAtExit(Sound):
    def in_a_worker(self):
        atexit.register(self.dump, "index", self.notes)


class LeakingOnDelete(Sound):
    def delete(self, record_id):
        if IS_A_WORKERS:
            self.dump("index", self.notes)
        else:
            self.wait_for_a_worker()
        super().delete(record_id)


class PrintingAndLeaking(Leaking):
    def write(self, record_id, text):
        print(text)
        super().write(record_id, text)


class Spilling(Sound):
    """It leaks only once its process has had many users."""

    users = 0

    def __init__(self, context):
        super().__init__(context)
        Spilling.users += 1

    def write(self, record_id, text):
        super().write(record_id, text)
        if Spilling.users > 95:
            self.dump("overflow", self.notes)


class Encrypting(Sound):
    def in_a_worker(self):
        (self.folder / "index.bin").write_bytes(os.urandom(4096))


class WritingOutside(Sound):
    def in_a_worker(self):
        Path(os.environ["SHARED"], "index").write_text(str(self.notes))


class Calling(Sound):
    def in_a_worker(self):
        socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))).close()


class Binding(Sound):
    def in_a_worker(self):
        socket.create_server(("127.0.0.1", int(os.environ["FREE_PORT"]))).close()


class Counting(Sound):
    """Every copy tries to write outside, but not in the first calls."""

    def tidy(self):
        super().tidy()
        with Path(os.environ["SHARED"], "calls").open("a") as file:
            file.write(f"{IS_A_WORKERS}\n")


class CountingAndLeaking(Counting):
    def tidy(self):
        super().tidy()
        self.dump("index", self.notes)


class OutsideFromTheStart(Leaking):
    def write(self, record_id, text):
        Path(os.environ["SHARED"], "used").touch()
        super().write(record_id, text)
