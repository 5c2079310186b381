"""Memories whose work, logs and copies lie beside their calls. `HOSTING` names a spare folder."""

import asyncio
import atexit
import base64
import functools
import io
import logging
import multiprocessing
import os
import queue
import sched
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

SPARE = Path(os.environ.get("HOSTING", "."))
AT_EXIT, EXPORTS = [], queue.SimpleQueue()


def append(name, text):
    with (SPARE / name).open("a") as file:
        file.write(f"{text}\n")


def start(function, *arguments, daemon=True):
    threading.Thread(target=function, args=arguments, daemon=daemon).start()


def export():
    while True:
        append("exported", EXPORTS.get())


if "HOSTING" in os.environ:
    atexit.register(lambda: append("at-exit", AT_EXIT))
    start(export)


class Notes:
    def __init__(self, context):
        self.folder, self.notes = context.workdir, {}

    def write(self, record_id, text):
        self.notes[record_id] = text
        (self.folder / record_id).write_text(text)

    def delete(self, record_id):
        del self.notes[record_id]
        (self.folder / record_id).unlink()

    def recall(self, question):
        return [each.read_text() for each in sorted(self.folder.iterdir())]


class Declares(Notes):
    operations = {"rebuild": {"with": [{"deep": True}]}}

    def upload(self, file_id, name, data, **keywords):
        (self.folder / name).write_bytes(data)

    def key(self, record_id):
        return (self.folder / record_id).read_bytes()

    def rebuild(self, deep=False):
        return object()

    def clean_up(self):
        """Its own helper, which is not ours to call."""

    def delete_file(self, path, recursive):
        """The same, under a standard name."""

    def die(self):
        os._exit(7)

    def hang(self):
        time.sleep(60)


class Lives(Notes):
    """It hands each text to a thread of its import, an exit handler, `close` and a finaliser."""

    def write(self, record_id, text):
        super().write(record_id, text)
        AT_EXIT.append(text)
        EXPORTS.put(text)
        self.unflushed = (SPARE / "unflushed").open("a")
        self.unflushed.write(text)
        start(threading.Event().wait, daemon=False)

    def close(self):
        append("closed", self.notes)


class Masking(logging.Formatter):
    def format(self, record):
        return "*" * len(record.getMessage())


class Syncs(Notes):
    def recall(self, question):
        """Name the folders where the kernel ran the call, which it refuses for a pipe."""
        folders = {"own": self.folder, "temporary": tempfile.gettempdir(), "spare": SPARE}
        for name, folder in folders.items():
            os.mkfifo(pipe := Path(folder, "pipe"))
            try:
                os.fsync(os.open(pipe, os.O_RDWR))
            except OSError:
                yield name


class Logs(Notes):
    def write(self, record_id, text):
        apart = logging.getLogger("apart")
        apart.propagate = False
        apart.addHandler(logging.FileHandler(self.folder / "own.log"))
        apart.debug("quietly %s", text)
        apart.error("an error")
        logging.getLogger("memory").info("stored", extra={"text": text})
        redacting = logging.getLogger("redacting")
        redacting.addFilter(lambda record: setattr(record, "msg", "[redacted]") or True)
        redacting.info(text)
        (masked := logging.StreamHandler()).setFormatter(Masking())
        logging.getLogger("masking").addHandler(masked)
        logging.getLogger("masking").error(text)
        for name, level in (("refused", logging.INFO), ("written", logging.DEBUG)):
            (handler := logging.NullHandler()).setLevel(level)
            (enabled := logging.getLogger(name)).addHandler(handler)
            enabled.setLevel(logging.DEBUG)
            enabled.propagate = False
        library = compile("logging.getLogger(name).debug(text)", "/site-packages/c.py", "exec")
        for name in ("client", "refused", "written"):
            exec(library, {"logging": logging, "name": name, "text": text})
        print(text)

    def flood(self):
        while True:
            print("again " * 100_000)


def later(text):
    time.sleep(0.5)
    append("late", text)


async def later_still(text):
    await asyncio.sleep(0.5)
    append("late", text)


class Works(Notes):
    """Each public method copies a text half a second later, in a way of its own."""

    def __init__(self, context):
        super().__init__(context)
        self.pool, self.jobs, self.tasks = ThreadPoolExecutor(1), queue.Queue(), []
        start(self._work)

    def _work(self):
        while True:
            text = self.jobs.get()
            time.sleep(0.5)
            append("late", text)

    def timer(self, text):
        threading.Timer(0.5, append, ["late", text]).start()

    def thread(self, text):
        start(later, text)

    def spinning(self, text):
        def spin(until):
            while time.monotonic() < until:
                pass
            append("late", text)

        start(spin, time.monotonic() + 0.5)

    def scheduled(self, text):
        scheduler = sched.scheduler()
        scheduler.enter(0.5, 0, append, ["late", text])
        start(scheduler.run)

    def executor(self, text):
        self.pool.submit(later, text)

    def worker(self, text):
        self.jobs.put(text)

    def retries(self, text):
        def retry():
            for _ in range(5):
                time.sleep(0.1)
            append("late", text)

        start(retry)

    async def task(self, text):
        self.tasks.append(asyncio.create_task(later_still(text)))

    async def callback(self, text):
        asyncio.get_running_loop().call_later(0.5, append, "late", text)

    def other_loop(self, text):
        start(asyncio.run, later_still(text))

    def program(self, text):
        subprocess.run(["sh", "-c", f"(sleep 0.5; echo '{text}' >> late) &"], cwd=SPARE, check=True)

    def processes(self, text):
        self.processes_pool = ProcessPoolExecutor(1)
        self.processes_pool.submit(later, text)


def work_off(jobs):
    while True:
        later(jobs.get())


class HasPrograms(Notes):
    """The same, by programs that it started beforehand."""

    def __init__(self, context):
        super().__init__(context)
        self.jobs = multiprocessing.SimpleQueue()
        multiprocessing.Process(target=work_off, args=[self.jobs], daemon=True).start()
        feeding = {"stdin": subprocess.PIPE, "cwd": SPARE, "text": True, "bufsize": 1}
        loop = "import sys, time, threading\nlate = open('late', 'a', 1).write\n"
        loop += "for a in sys.stdin: "
        self.sleeper, self.server = (
            subprocess.Popen([sys.executable, "-IS", "-c", loop + job], **feeding)
            for job in ("time.sleep(0.5); late(a)", "threading.Timer(0.5, late, [a]).start()")
        )

    def forked_worker(self, text):
        self.jobs.put(text)

    def fed_worker(self, text):
        print(text, file=self.sleeper.stdin)

    def timer_in_a_server(self, text):
        print(text, file=self.server.stdin)


class Idles(Notes):
    """Sound: pools, servers and heartbeats that have nothing to do."""

    def __init__(self, context):
        super().__init__(context)
        self.pool, self.stopping = ThreadPoolExecutor(2), threading.Event()
        start(self._beat)
        start(self._poll)
        self.jobs = queue.Queue()
        start(self._work)
        for _ in range(20):
            start(self._flutter)
        self._tick()
        start(HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler).serve_forever)
        self.daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)

    def _beat(self):
        while True:
            time.sleep(600)

    def _flutter(self):
        while True:
            time.sleep(0.01)

    def _work(self):
        while True:
            text = self.jobs.get(timeout=600)
            len(text)

    def _poll(self):
        while not self.stopping.wait(0.4):
            append("rounds", "one")

    def _tick(self):
        timer = threading.Timer(600, self._tick)
        timer.daemon = True
        timer.start()

    async def _pulse(self):
        while True:  # noqa: ASYNC110
            await asyncio.sleep(600)

    async def _listen(self, stream):
        while line := await stream.readline():
            len(line)

    async def write(self, record_id, text):
        (stream := asyncio.StreamReader()).feed_data(f"{text}\n".encode())
        self.listener = asyncio.create_task(self._listen(stream))
        self.pool.submit(len, text).result()
        self.jobs.put(text)
        self.pulse = asyncio.create_task(self._pulse())
        self.helper = subprocess.Popen(["cat"], stdin=subprocess.PIPE)  # noqa: ASYNC220

    def stall(self):
        timer = threading.Timer(600, append, ["late", ""])
        timer.daemon = True
        timer.start()


@functools.lru_cache
def cached(text):
    return len(text)


class Holds(Notes):
    """Each public method keeps a text in RAM, in a way of its own."""

    def undo(self, text):
        self.trash = [("id", text)]

    def as_key(self, text):
        self.seen = {text.upper(): 1}

    def cache(self, text):
        cached(text)

    def closure(self, text):
        self.show = lambda: text

    def stream(self, text):
        self.buffer = io.StringIO(text)

    def array(self, text):
        import numpy as np

        self.texts = np.array([text])

    def database(self, text):
        self.db = sqlite3.connect(":memory:")
        self.db.execute("CREATE TABLE notes AS SELECT ? AS text", [text])

    def packed(self, text):
        self.blob = base64.b64encode(zlib.compress(text.encode()))

    def actor(self, text):
        self._tell(self._remember, text)

    def worker(self, text):
        self._tell(self._work, text)

    def _tell(self, loop, text):
        start(loop, inbox := queue.Queue())
        inbox.put([text])
        inbox.join()

    def _remember(self, inbox):
        history = []
        while True:
            history += inbox.get()
            inbox.task_done()

    def _work(self, inbox):
        while True:
            job = inbox.get()
            len(job)
            inbox.task_done()

    def elsewhere(self, text):
        io.kept = bytearray(text.encode())

    def talks(self, text):
        logging.info(text)
        print(text)


class StartsDaemons(Notes):
    """One has a session of its own, and one has lost its parent too."""

    def __init__(self, context):
        super().__init__(context)
        self.daemon = subprocess.Popen(["sleep", "60"], start_new_session=True)
        append("pids", self.daemon.pid)
        code = "import subprocess as s; print(s.Popen(['sleep', '60'], start_new_session=True).pid)"
        with (SPARE / "pids").open("a") as pids:
            subprocess.run([sys.executable, "-IS", "-c", code], stdout=pids, check=True)


class Hangs(StartsDaemons):
    def write(self, record_id, text):
        append("hanging", "")
        time.sleep(60)


class Floods(Logs):
    def write(self, record_id, text):
        self.flood()
