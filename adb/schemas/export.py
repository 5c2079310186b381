"""The records as JSON Schema."""

import msgspec

from adb.schemas.chat import Call
from adb.schemas.dossier import Dossier, World
from adb.schemas.find import FindRecord
from adb.schemas.history import Trial
from adb.schemas.judgement import Judgement, Rule
from adb.schemas.memory import MemoryState, Receipt
from adb.schemas.run import Run
from adb.schemas.score import Comparison, Score, Variation
from adb.schemas.training import ReplyTable
from adb.schemas.transcript import Transcript

RECORDS = (
    Dossier,
    World,
    MemoryState,
    Receipt,
    Transcript,
    Call,
    Run,
    ReplyTable,
    FindRecord,
    Rule,
    Trial,
)


def json_schemas() -> dict[str, bytes]:
    """Each schema by its file's name."""
    kinds: dict[str, type] = {
        str(record.__struct_config__.tag).replace("/", ".v"): record for record in RECORDS
    }
    kinds |= {
        "score": Score,
        "comparison": Comparison,
        "judgement": Judgement,
        "variation": Variation,
    }
    return {f"{name}.json": _document(kind) for name, kind in kinds.items()}


def _document(kind: type) -> bytes:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | msgspec.json.schema(kind)
    return formatted(schema)


def formatted(schema: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(schema), indent=2) + b"\n"
