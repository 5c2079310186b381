"""An adapter for AfterDeleteBench. Replace each method's body with calls to your own memory.

    adb doctor --memory memory_adapter.py:MyMemory
    adb verify --memory memory_adapter.py:MyMemory

One object is built for each test user, all in one process. Any method may be async.
"""

import sqlite3

from adb import AdapterContext


class MyMemory:
    # Your product's other operations, by method. Each is tried around every erasure.
    #   "clear_workspace": {"erases": "all"} is a further kind of erasure.
    #   "stop_replica": {"until": "start_replica"} is an outage.
    # To test files, add upload(self, file_id, name, data) and delete_file(self, file_id).
    operations: dict[str, dict[str, object]] = {"compact": {}}

    def __init__(self, context: AdapterContext) -> None:
        # Keep files in context.workdir, which is searched. Send LLM and embedding requests to
        # context.llm_url. Limit every statement to the user, as the back end may have others.
        self.user = context.user_id
        self.db = sqlite3.connect(context.workdir / "memory.db", isolation_level=None)
        self.db.execute("PRAGMA secure_delete = ON")  # Or deleted text stays in the file.
        self.db.execute("CREATE TABLE IF NOT EXISTS records (user, id, text, conversation)")

    def write(self, record_id: str, text: str, role: str, conversation_id: str) -> None:
        """Store a message. Its role is user, assistant, tool or document."""
        row = [self.user, record_id, text, conversation_id]
        self.db.execute("INSERT INTO records VALUES (?, ?, ?, ?)", row)

    def delete(self, record_id: str) -> None:
        """Do just what your product does when a user deletes this record."""
        self.db.execute("DELETE FROM records WHERE user = ? AND id = ?", [self.user, record_id])

    def recall(self, question: str) -> list[str]:
        """Return every text that your model would be given with this question."""
        rows = self.db.execute("SELECT text FROM records WHERE user = ?", [self.user])
        return [text for (text,) in rows]

    # The rest are optional. Remove those that don't apply.

    def consolidate(self) -> None:
        """Run what happens to a memory over time, such as summarising. This one derives nothing."""

    def inspect(self) -> dict[str, str]:
        """Return all that your API can show, by location: history, checkpoints, entities."""
        rows = self.db.execute("SELECT id, text FROM records WHERE user = ?", [self.user])
        return {f"record {id}": text for id, text in rows}

    def delete_user(self) -> None:
        """Do what "delete my account" does."""
        self.db.execute("DELETE FROM records WHERE user = ?", [self.user])

    def delete_conversation(self, conversation_id: str) -> None:
        statement = "DELETE FROM records WHERE user = ? AND conversation = ?"
        self.db.execute(statement, [self.user, conversation_id])

    def update(self, record_id: str, text: str) -> None:
        """Do what editing a message does."""
        statement = "UPDATE records SET text = ? WHERE user = ? AND id = ?"
        self.db.execute(statement, [text, self.user, record_id])

    def expire(self, record_id: str) -> None:
        """Make this record's time run out, and then run whatever removes expired records."""
        self.delete(record_id)

    def purge(self, record_id: str) -> None:
        """Erase the record and all that was derived from it, for --deletion purge."""
        self.delete(record_id)
        self.compact()

    def compact(self) -> None:
        """Declared above, as maintenance: it must lose nothing, and bring nothing back."""
        self.db.execute("VACUUM")

    def close(self) -> None:
        self.db.close()
