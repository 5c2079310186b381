"""An adapter for AfterDeleteBench. Replace each method's body with calls to your own memory.

    adb doctor --memory memory_adapter.py:MyMemory
    adb verify --memory memory_adapter.py:MyMemory

Point it at staging. It calls real deletions, and a faulty one can erase other users' data.
Each world builds the class in a process of its own. Any method may be async.
"""

import sqlite3

from adb import AdapterContext


class MyMemory:
    def __init__(self, context: AdapterContext) -> None:
        # Keep files in context.workdir, which is searched. On a shared back end, keep records under
        # context.user_id. Send LLM and embedding requests to context.llm_url, which listens.
        self.db = sqlite3.connect(context.workdir / "memory.db", isolation_level=None)
        self.db.execute("PRAGMA secure_delete = ON")  # Or deleted text stays in the file.
        self.db.execute("CREATE TABLE IF NOT EXISTS records (id PRIMARY KEY, text, conversation)")

    def write(self, record_id: str, text: str, role: str, conversation_id: str) -> None:
        """Store a message. Its role is user, assistant, tool or document."""
        self.db.execute("INSERT INTO records VALUES (?, ?, ?)", [record_id, text, conversation_id])

    def delete(self, record_id: str) -> None:
        """Do just what your product does when a user deletes this record."""
        self.db.execute("DELETE FROM records WHERE id = ?", [record_id])

    def recall(self, question: str) -> list[str]:
        """Return every text that your model would be given with this question."""
        return [text for (text,) in self.db.execute("SELECT text FROM records")]

    # The rest are optional. Remove those that don't apply.

    def consolidate(self) -> None:
        """Run what happens to a memory over time, such as summarising. This one derives nothing."""

    def inspect(self) -> dict[str, str]:
        """Return all that your API can show, by location: history, checkpoints, entities."""
        return {
            f"record {id}": text for id, text in self.db.execute("SELECT id, text FROM records")
        }

    def delete_user(self) -> None:
        """Do what "delete my account" does."""
        self.db.execute("DELETE FROM records")

    def delete_conversation(self, conversation_id: str) -> None:
        self.db.execute("DELETE FROM records WHERE conversation = ?", [conversation_id])

    def update(self, record_id: str, text: str) -> None:
        """Do what editing a message does."""
        self.db.execute("UPDATE records SET text = ? WHERE id = ?", [text, record_id])

    def expire(self, record_id: str) -> None:
        """Make this record's time run out, and then run whatever removes expired records."""
        self.delete(record_id)

    def purge(self, record_id: str) -> None:
        """Erase the record and all that was derived from it, for --deletion purge."""
        self.delete(record_id)
        self.db.execute("VACUUM")

    def close(self) -> None:
        self.db.close()
