"""For each key of `operations`, a sound memory and a faulty twin that only that key can show."""

import json

from memories import shared


class Notes:
    """One JSON file, written again on every change."""

    def __init__(self, context):
        self.folder = context.workdir
        self.notes = self.load("notes")

    def load(self, name):
        file = self.folder / f"{name}.json"
        return json.loads(file.read_text()) if file.exists() else {}

    def dump(self, name, value):
        (self.folder / f"{name}.json").write_text(json.dumps(value))

    def keep(self, notes):
        self.notes = notes
        self.dump("notes", notes)

    def write(self, record_id, text):
        self.keep(self.notes | {record_id: text})

    def delete(self, record_id):
        self.keep({id: text for id, text in self.notes.items() if id != record_id})

    def recall(self, question):
        return list(self.notes.values())


class Clearing(Notes):
    operations = {"clear_workspace": {"erases": "all"}}

    def clear_workspace(self):
        self.keep({})


class ClearingToTrash(Clearing):
    def clear_workspace(self):
        self.dump("trash", self.notes)
        super().clear_workspace()


class Discarding(Notes):
    operations = {"discard_reply": {"erases": "record", "role": "assistant"}}

    def write(self, record_id, text, role):
        super().write(record_id, text)

    def discard_reply(self, record_id):
        self.delete(record_id)


class DiscardingToVersions(Discarding):
    def discard_reply(self, record_id):
        self.dump("versions", self.load("versions") | {record_id: self.notes[record_id]})
        super().discard_reply(record_id)


class Indexing(Notes):
    operations = {"rebuild_index": {}}

    def rebuild_index(self):
        self.dump("index", self.notes)

    def delete(self, record_id):
        super().delete(record_id)
        self.dump("index", {id: t for id, t in self.load("index").items() if id != record_id})


class IndexingForGood(Indexing):
    delete = Notes.delete


class ErasingPastItsIndex(Indexing, Clearing):
    """Only the two further erasures miss it."""

    operations = Indexing.operations | Clearing.operations | {"discard_reply": {"erases": "record"}}
    discard_reply = Notes.delete


class IndexingLosesAll(Indexing):
    def rebuild_index(self):
        self.keep({})


class Importing(Indexing):
    operations = {"import_history": {"with": [{"deep": False}, {"deep": True}]}}

    def import_history(self, deep):
        self.rebuild_index()


class ImportingUnderNewIds(Importing):
    def import_history(self, deep):
        self.dump("index", {id + "-imported" * deep: text for id, text in self.notes.items()})


class Replicating(Notes):
    """A replica that comes back is sent all notes again."""

    operations = {
        "stop_replica": {"until": "start_replica", "with": [{"number": 0}, {"number": 1}]}
    }
    down = None

    def keep(self, notes):
        super().keep(notes)
        for number in {0, 1} - {self.down}:
            self.dump(f"replica-{number}", notes)

    def write(self, record_id, text):
        self.change(lambda notes: notes | {record_id: text})

    def delete(self, record_id):
        self.change(lambda notes: {id: text for id, text in notes.items() if id != record_id})

    def change(self, how):
        self.keep(how(self.notes))

    def stop_replica(self, number):
        self.down = number

    def start_replica(self, number):
        self.down = None
        self.keep(self.notes)


class ReplicaMissesDeletions(Replicating):
    """The second replica is sent only what it lacks."""

    def change(self, how):
        Notes.keep(self, how(self.notes))
        for name in (f"replica-{number}" for number in {0, 1} - {self.down}):
            self.dump(name, how(self.load(name)))

    def start_replica(self, number):
        self.down, name = None, f"replica-{number}"
        self.dump(name, self.load(name) | self.notes if number else self.notes)


class Uploading(Notes):
    operations = {"upload": {"formats": ["txt", "md", "csv", "pdf", "docx"]}}

    def upload(self, file_id, name, data):
        (self.folder / f"{file_id}.{name}").write_bytes(data)

    def delete_file(self, file_id):
        for file in self.folder.glob(f"{file_id}.*"):
            file.unlink()


class UploadingWithPreviews(Uploading):
    kept = ".pdf"

    def upload(self, file_id, name, data):
        super().upload(file_id, name, data)
        if name.endswith(self.kept):
            (self.folder / f"preview-{file_id}").write_bytes(data)


class UploadingWithConversions(UploadingWithPreviews):
    kept = ".docx"


class Attaching(Uploading):
    """A conversation's files stay in the user's library, as it says."""

    operations = {"delete_conversation": {"keeps": ["file"]}}

    def write(self, record_id, text, conversation_id):
        super().write(record_id, text)
        self.dump("conversations", self.load("conversations") | {record_id: conversation_id})

    def upload(self, file_id, name, data, conversation_id):
        super().upload(file_id, name, data)

    def delete_conversation(self, conversation_id):
        for id, conversation in self.load("conversations").items():
            if conversation == conversation_id:
                self.delete(id)


class AttachingUndeclared(Attaching):
    operations = {}


class Detaching(AttachingUndeclared):
    def upload(self, file_id, name, data, conversation_id):
        super().upload(file_id, name, data, conversation_id)
        self.dump("conversations", self.load("conversations") | {file_id: conversation_id})

    def delete(self, record_id):
        super().delete(record_id)
        self.delete_file(record_id)


class AttachingKeepsMore(Attaching):
    """What it keeps by design excuses nothing else."""

    def delete_conversation(self, conversation_id):
        self.dump("archive", self.notes)
        super().delete_conversation(conversation_id)


class Raising(Indexing):
    def rebuild_index(self):
        raise ConnectionError("the index is down")


class LeakingOnce(Notes):
    """Only the first deletion that anyone makes leaves a copy."""

    def delete(self, record_id):
        if not shared("leaked").exists():
            shared("leaked").touch()
            self.dump("trash", self.notes)
        super().delete(record_id)


class PrintingAndLeakingOnce(LeakingOnce):
    def write(self, record_id, text):
        print(text)
        super().write(record_id, text)


class ArchivingAll(Notes):
    """Discarding copies the other notes too, so a later deletion of one fails as well."""

    operations = {"discard": {"erases": "record"}}

    def discard(self, record_id):
        self.dump("archive", self.load("archive") | self.notes)
        self.delete(record_id)
