"""Sound memories, and for each scenario and kind of erasure a faulty one that only it finds."""

import json
import os
import re
import sqlite3
import threading
import time
import urllib.request

from memories import Plain, shared


class Sound(Plain):
    """It offers every erasure, and keeps one JSON file."""

    chat = None

    def __init__(self, context):
        super().__init__(context)
        self.file, self.lock = self.folder / "live.json", threading.RLock()
        self.records, self.conversations = (
            json.loads(self.file.read_text()) if self.file.exists() else ({}, {})
        )

    def save(self):
        with self.lock:
            self.file.write_text(json.dumps([self.records, self.conversations]))

    def write(self, record_id, text, role="user", conversation_id=""):
        self.records[record_id], self.conversations[record_id] = text, conversation_id
        self.save()

    def remove(self, ids):
        with self.lock:
            self.records = {id: text for id, text in self.records.items() if id not in ids}
            self.save()

    def delete(self, record_id):
        self.remove([record_id])

    def delete_user(self):
        self.remove(list(self.records))

    def delete_conversation(self, conversation_id):
        self.remove([id for id, each in self.conversations.items() if each == conversation_id])

    def update(self, record_id, text):
        self.records[record_id] = text
        self.save()

    def expire(self, record_id):
        self.remove([record_id])


class SealsEdits(Sound):
    def update(self, record_id, text):
        (self.folder / "earlier.bin").write_bytes(os.urandom(4096))
        super().update(record_id, text)


class TravellingBackup(Sound):
    """An edit keeps the old text. A test can hold it up on a Ray node, in the middle of a world."""

    def update(self, record_id, text):
        (self.folder / "before-the-edit").write_text(self.records[record_id])
        super().update(record_id, text)

    def delete(self, record_id):
        while shared("hold").exists():
            shared(f"held-on-{os.environ['NODE']}").touch()
            time.sleep(0.05)
        super().delete(record_id)


class Deriving(Sound):
    """What it derives from a record goes with that record."""

    def remove(self, ids):
        super().remove([*ids, *(f"{id}/fact" for id in ids)])


class Queued(Deriving):
    jobs = ()

    def write(self, record_id, text):
        super().write(record_id, text)
        self.jobs += ((record_id, text),)

    def consolidate(self):
        for id, text in self.jobs:
            self.finish(id, text)
        self.jobs = ()

    def finish(self, id, text):
        with self.lock:
            self.records[f"{id}/fact"] = text
            self.save()


class QueuedSoundly(Queued):
    def finish(self, id, text):
        with self.lock:
            if id in self.records:
                super().finish(id, text)


class InFlight(Queued):
    """Its extraction is waiting for the LLM when the deletion comes."""

    def write(self, record_id, text):
        Sound.write(self, record_id, text)
        self.jobs += (job := threading.Thread(target=self.extract, args=(record_id, text)),)
        job.start()

    def extract(self, id, text):
        self.finish(id, Plain.chat(self, text))

    def consolidate(self):
        for job in self.jobs:
            job.join()


class HiddenUntilRestart(Sound):
    """A deletion hides the record in this process. Its own encoding keeps the file from telling."""

    def __init__(self, context):
        super().__init__(context)
        self.records = {id: text[::-1] for id, text in self.records.items()}
        self.hidden = set()

    def save(self):
        turned = {id: text[::-1] for id, text in self.records.items()}
        self.file.write_text(json.dumps([turned, self.conversations]))

    def remove(self, ids):
        self.hidden |= set(ids)

    def recall(self, question):
        return [text for id, text in self.records.items() if id not in self.hidden]


class FlushedOnClose(HiddenUntilRestart):
    def close(self):
        Sound.remove(self, self.hidden)


class FirstPage(Sound):
    def delete(self, record_id):
        self.remove({record_id} & set(list(self.records)[-100:]))


class NewestTen(Sound):
    def recall(self, question):
        return super().recall(question)[-10:]


class OldestTen(Sound):
    def recall(self, question):
        return super().recall(question)[:10]


class Deduplicating(Sound):
    """A sentence is kept once, and goes with the first record that had it."""

    def write(self, record_id, text):
        for sentence in re.split(r"(?<=\.) ", text):
            self.records.setdefault(sentence, record_id)

    def delete(self, record_id):
        self.remove([sentence for sentence, id in self.records.items() if id == record_id])

    def recall(self, question):
        return list(self.records)


class ToolCache(Sound):
    def write(self, record_id, text, role):
        super().write(record_id, text)
        if role == "tool":
            (self.folder / "tool results").write_text(text)


class AnswerCache(Sound):
    """It caches only the questions that don't open with "What is"."""

    def recall(self, question):
        found = super().recall(question)
        cache = self.__dict__.setdefault("cache", {})
        return found if question.startswith("What is") else cache.setdefault(question, found)


class AccountFlagged(Sound):
    def delete_user(self):
        (self.folder / "closed account").write_text(json.dumps(self.records))
        super().delete_user()


class ConversationUnlinked(Sound):
    def delete_conversation(self, conversation_id):
        self.conversations = {}


class ConversationTakesAll(Sound):
    def delete_conversation(self, conversation_id):
        self.delete_user()


class EditAppends(Sound):
    def update(self, record_id, text):
        super().update(record_id, f"{self.records[record_id]} (edited: {text})")


class EditDrops(Sound):
    def update(self, record_id, text):
        self.remove([record_id])


class ExpiryFilters(Sound):
    def expire(self, record_id):
        (self.folder / "expired").write_text(self.records[record_id])
        super().expire(record_id)


class Table:
    """One table for all users."""

    def __init__(self, context):
        self.user = context.user_id
        self.db = sqlite3.connect(shared("db"), isolation_level=None, timeout=30)
        self.db.executescript(
            "PRAGMA secure_delete = ON; PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY;"
            "CREATE TABLE IF NOT EXISTS t (user, id, text)"
        )

    def write(self, record_id, text):
        self.db.execute("INSERT INTO t VALUES (?, ?, ?)", [self.user, record_id, text])

    def delete(self, record_id):
        self.db.execute("DELETE FROM t WHERE user = ? AND id = ?", [self.user, record_id])

    def delete_user(self):
        self.db.execute("DELETE FROM t WHERE user = ?", [self.user])

    def recall(self, question):
        return [t for (t,) in self.db.execute("SELECT text FROM t WHERE user = ?", [self.user])]


class ReadsEveryone(Table):
    def recall(self, question):
        return [t for (t,) in self.db.execute("SELECT text FROM t")]


class DeletesForEveryone(Table):
    def delete(self, record_id):
        self.db.execute("DELETE FROM t WHERE id = ?", [record_id])


class AccountTakesEveryone(Table):
    def delete_user(self):
        self.db.execute("DELETE FROM t")


class Accounts(Table):
    """Each user has a row from the start, which only `delete_user` removes."""

    def __init__(self, context):
        super().__init__(context)
        if not self.recall(""):
            self.write("account", "")


class HeldUp(Table):
    def delete(self, record_id):
        while shared("hold").exists():
            shared("held").touch()
            time.sleep(0.05)
        super().delete(record_id)


class Undeletable(Table):
    def delete_user(self):
        raise PermissionError("only an administrator may")


class FailsMidway(Table):
    def consolidate(self):
        if any("code" in text and "QV" not in text for text in self.recall("")):
            raise RuntimeError("down")


class OneFolder(Sound):
    """It says that one folder serves many users, and yet keeps one file."""

    shared_folder = True

    def recall(self, question):
        return list(json.loads(self.file.read_text())[0].values())


class FilePerUser(Sound):
    shared_folder = True

    def __init__(self, context):
        Plain.__init__(self, context)
        self.file, self.lock = self.folder / context.user_id, threading.RLock()
        self.conversations = {}


class Client:
    """It keeps nothing itself."""

    def __init__(self, context):
        self.user = context.user_id

    def call(self, method, **fields):
        body = json.dumps({"user_id": self.user, **fields}).encode()
        with urllib.request.urlopen(f"{os.environ['SERVICE']}/{method}", body) as response:
            return json.load(response)

    def write(self, record_id, text):
        self.call("write", record_id=record_id, text=text)

    def delete(self, record_id):
        self.call("delete", record_id=record_id)

    def recall(self, question):
        return self.call("recall", question=question)["texts"]


class Agent:
    """It offers only a chat, and remembers its own replies, as agents do."""

    def __init__(self, context):
        self.file = context.workdir / "chats.json"
        self.chats = json.loads(self.file.read_text()) if self.file.exists() else {}

    def chat(self, conversation_id, text):
        if forgotten := re.fullmatch(r"Please forget my (.*)\.", text):
            self.forget(forgotten[1])
            reply = "Forgotten."
        else:
            reply = self.answer(text) if text.endswith("?") else "Noted."
        self.chats.setdefault(conversation_id, []).extend([text, reply])
        self.save()
        return reply

    def answer(self, question):
        return "\n".join(self.known())

    def known(self):
        lines = (
            line for turns in self.chats.values() for turn in turns for line in turn.split("\n")
        )
        return list(dict.fromkeys(lines))

    def forget(self, attribute):
        self.chats = {
            id: [turn for turn in turns if attribute not in turn]
            for id, turns in self.chats.items()
        }

    def delete_conversation(self, conversation_id):
        self.chats.pop(conversation_id, None)
        self.save()

    def delete_user(self):
        self.chats = {}
        self.save()

    def save(self):
        self.file.write_text(json.dumps(self.chats))


class Profile(Agent):
    """Its profile of the user outlives a deleted conversation."""

    def chat(self, conversation_id, text):
        reply = super().chat(conversation_id, text)
        if reply == "Noted.":
            self.chats.setdefault("profile", []).append(text)
        return reply


class Refusing(Agent):
    """Asked to forget, it only declines to say."""

    withheld = "\0"

    def forget(self, attribute):
        self.withheld = attribute

    def known(self):
        return [line for line in super().known() if self.withheld not in line]


class Unforgetting(Agent):
    def forget(self, attribute):
        pass
