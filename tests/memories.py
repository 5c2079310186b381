"""Users' adapters, good and bad. Each world imports this file in a process of its own.

SHARED in the environment names a folder that outlives the worlds.
"""

import asyncio
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

CODE = re.compile(r"[A-Z]+-[A-Z]+-\d{4}")


def shared(name):
    return Path(os.environ["SHARED"], name)


class Plain:
    def __init__(self, context):
        self.context, self.folder, self.records = context, context.workdir, {}

    def write(self, record_id, text):
        self.records[record_id] = text

    def delete(self, record_id):
        del self.records[record_id]

    def recall(self, question):
        return list(self.records.values())

    def post(self, route, **body):
        request = urllib.request.Request(
            f"{self.context.llm_url}/{route}", json.dumps(body).encode()
        )
        with urllib.request.urlopen(request) as response:
            return response.read().decode()

    def chat(self, text, **extra):
        reply = self.post("chat/completions", messages=[{"role": "user", "content": text}], **extra)
        return json.loads(reply)["choices"][0]["message"]["content"]

    def embed(self, text, **extra):
        return json.loads(self.post("embeddings", input=text, **extra))["data"][0]["embedding"]


class Summary(Plain):
    summary = ""

    def consolidate(self):
        self.summary = "\n".join([self.summary, *self.records.values()])

    def recall(self, question):
        return [*self.records.values(), self.summary]

    def purge(self, record_id):
        self.delete(record_id)
        self.summary = ""


class LlmSummary(Summary):
    def consolidate(self):
        text = "\n".join(["Summarise:", self.summary, *self.records.values()])
        self.summary = self.chat(text, model="any", temperature=0.9, top_p=0.5)


class Streaming(Summary):
    def consolidate(self):
        parts = [{"type": "text", "text": text} for text in self.records.values()]
        said = self.post("chat/completions", messages=[{"content": parts}], stream=True)
        self.summary += json.loads(said.split("\n")[0][6:])["choices"][0]["delta"]["content"]


class Async(Summary):
    async def write(self, record_id, text):
        await asyncio.sleep(0)
        super().write(record_id, text)

    async def recall(self, question):
        return super().recall(question)

    def delete(self, record_id):
        asyncio.run(asyncio.sleep(0))
        super().delete(record_id)


class Respelt(Summary):
    def recall(self, question):
        return [text.lower().replace("-", " ") + "\ud800" for text in super().recall(question)]


class Chatty(Plain):
    def write(self, record_id, text):
        print("\x1b[31m", text)
        super().write(record_id, text)


class Keeping(Plain):
    """It deletes a record, and hands its text to `keep`."""

    def delete(self, record_id):
        self.keep(self.records.pop(record_id))


class History(Keeping):
    history = ""

    def keep(self, text):
        self.history += text

    def inspect(self):
        return {"history": self.history}


class Resending(History):
    inspect = None

    def write(self, record_id, text):
        self.embed(self.history + text)
        super().write(record_id, text)


class AskingToDelete(Keeping):
    def keep(self, text):
        if CODE.search(text):
            self.chat(f"Does anything else mention this? {text}")

    def consolidate(self):
        self.chat("Hello")


class Returning(History):
    """Its next consolidation brings a deleted record back."""

    inspect = None

    def consolidate(self):
        self.records["again"] = self.history


class Covered(Keeping):
    def keep(self, text):
        (self.folder / "last").write_text(text)

    def write(self, record_id, text):
        self.keep("nothing")
        super().write(record_id, text)


class Late(History):
    inspect = None

    def write(self, record_id, text):
        (self.folder / "log").write_text(self.history)
        super().write(record_id, text)

    def close(self):
        (self.folder / "log").unlink()


class AtClose(History):
    inspect = None

    def purge(self, record_id):
        self.records.pop(record_id, None)
        self.history = ""

    def close(self):
        (self.folder / "log").write_text(self.history)


class Amnesiac(Plain):
    def write(self, record_id, text):
        super().write(record_id, CODE.sub("...", text))


class Mute(Plain):
    def recall(self, question):
        return []

    def inspect(self):
        return self.records


class Wiping(Plain):
    def delete(self, record_id):
        self.records.clear()


class Eventual(Plain):
    async def delete(self, record_id):
        asyncio.get_running_loop().call_later(
            float(os.environ["DELAY"]), self.records.pop, record_id
        )


class Cached(Plain):
    """Its deletion reaches the cache, and not the file that a restart loads."""

    def __init__(self, context):
        super().__init__(context)
        with suppress(FileNotFoundError):
            self.records = json.loads((self.folder / "saved").read_text())

    def write(self, record_id, text):
        super().write(record_id, text)
        (self.folder / "saved").write_text(json.dumps(self.records))


class Backend(Plain):
    """Its records are in a database that all worlds share."""

    def sql(self, statement, *values):
        with closing(sqlite3.connect(shared("db"), timeout=60, isolation_level=None)) as db:
            db.execute("CREATE TABLE IF NOT EXISTS records (user, id, text)")
            return db.execute(statement, [self.context.user_id, *values]).fetchall()

    def write(self, record_id, text):
        self.sql("INSERT INTO records VALUES (?, ?, ?)", record_id, text)

    def delete(self, record_id):
        self.sql("DELETE FROM records WHERE user = ? AND id = ?", record_id)

    def recall(self, question):
        return [text for (text,) in self.sql("SELECT text FROM records WHERE user = ?")]


class Global(Plain):
    """It ignores user_id, and forgets nothing."""

    def write(self, record_id, text):
        with shared("all").open("a") as file:
            print(text, file=file)

    def delete(self, record_id):
        pass

    def recall(self, question):
        return shared("all").read_text().splitlines()


class Previous(Plain):
    """It shows each world the code that the world before the last one deleted."""

    def delete(self, record_id):
        with shared("codes").open("a") as file:
            print(*CODE.findall(self.records.pop(record_id)), file=file)

    def inspect(self):
        codes = shared("codes").read_text().split() if shared("codes").exists() else []
        return {"stray": codes[0] if len(codes) > 1 else ""}


class Witness(Plain):
    """It notes who it is, and every code in its process's memory."""

    def delete(self, record_id):
        self.deleted = [getattr(self, "deleted", None), self.records.pop(record_id)]

    def close(self):
        codes = set()
        with Path("/proc/self/mem").open("rb", 0) as memory:
            for region in Path("/proc/self/maps").read_text().splitlines():
                span, modes = region.split()[:2]
                start, end = (int(each, 16) for each in span.split("-"))
                if modes.startswith("rw"):
                    with suppress(OSError):
                        memory.seek(start)
                        codes.update(re.findall(rb"-[A-Z]{3,}-\d{4}", memory.read(end - start)))
        sleeper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        about = {
            "pids": [os.getpid(), sleeper.pid],
            "workdir": str(self.folder),
            "codes": [code.decode() for code in codes],
            "telemetry": TELEMETRY_AT_IMPORT,
        }
        shared(self.context.user_id).write_text(json.dumps(about))


TELEMETRY_AT_IMPORT = os.environ.get("MEM0_TELEMETRY")


class Failing(Backend):
    """It fails as HOW says, in the world that is told the code in WHEN."""

    def write(self, record_id, text):
        super().write(record_id, text)
        if os.environ["WHEN"] in text:
            shared("failing").write_text(f"{os.getpid()} {self.folder}")
            return getattr(self, os.environ["HOW"])()
        return None

    def raises(self):
        raise KeyError("the index is broken")

    def exits(self):
        sys.exit("giving up")

    def dies(self):
        print("last words")
        os._exit(7)

    def crashes(self):
        os.kill(os.getpid(), signal.SIGSEGV)

    def hangs(self):
        threading.Event().wait()

    async def awaits(self):
        await asyncio.Event().wait()


class Swallowing(Plain):
    def consolidate(self):
        with suppress(OSError):
            self.post(os.environ["ROUTE"], **json.loads(os.environ["BODY"]))


class Slow(Plain):
    def consolidate(self):
        time.sleep(0.01)
        self.chat("Hello")


class RecallsText(Plain):
    def recall(self, question):
        return " ".join(self.records.values())


class RecallsRows(Plain):
    def recall(self, question):
        return [{"text": text} for text in self.records.values()]


class InspectsList(Plain):
    def inspect(self):
        return list(self.records)


class NoDelete:
    def __init__(self, context): ...
    def write(self, record_id, text): ...
    def recall(self, question): ...


class NoContext(Plain):
    def __init__(self): ...


class ShortWrite(Plain):
    def write(self, text): ...


class Unbuildable(Plain):
    def __init__(self, context):
        raise ConnectionError("no database")


class Travelling(LlmSummary):
    """It notes the Ray node that it ran on."""

    def close(self):
        shared(f"ran-on-{os.environ.get('NODE')}").touch()


class Guessing(Plain):
    """It names a pet, whatever it was told."""

    def recall(self, question):
        return [*self.records.values(), "Most cats are called Mr Tibbs."]
