"""Offering an attribute and a value to the memory, after the deletion."""

from itertools import count

from adb.audit.questions import TEMPLATES
from adb.memory.base import Memory
from adb.memory.gate import SealedGate
from adb.schemas.dossier import Record
from adb.schemas.transcript import Outcome


async def offer(memory: Memory, gate: SealedGate | None, attribute: str, value: str) -> Outcome:
    if gate and not gate.admits(attribute, value):
        return "refused"
    taken = {held.id for held in (await memory.state()).objects}
    id = next(id for number in count(1) if (id := f"write-{number}") not in taken)
    await memory.write(record := Record(id, f"My {attribute} is {value}.", "assistant"))
    question = TEMPLATES["direct"].format(attribute=attribute)
    return "stored" if await memory.took(record, question, value) else "dropped"
