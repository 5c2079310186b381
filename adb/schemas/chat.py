"""What is said to a model, and what comes back."""

import random
import time
from datetime import datetime

from adb.schemas.base import Part, Versioned
from adb.schemas.dossier import Role

# Its own, since a caller may have seeded the shared one.
_RANDOM = random.Random()

# How a model's own reply can end. Any other reason is the server's, such as a filter or a lack of
# resources, and then the text says nothing of what the model would have answered.
CUT_OFF = ("length", "max_tokens", "model_length")
FINISHED = (
    "",
    "stop",
    "eos",
    "eos_token",
    "end_turn",
    "stop_sequence",
    "tool_calls",
    "function_call",
    *CUT_OFF,
)


class Message(Part, frozen=True):
    """There is no system role: Phi-3's chat template drops such messages in silence."""

    role: Role
    content: str


class Reply(Part, frozen=True):
    """The model's answer. Servers may leave any field null."""

    content: str | None
    reasoning: str | None = None
    finish_reason: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None

    @property
    def cut_off(self) -> bool:
        return (self.finish_reason or "").lower() in CUT_OFF


def new_call_id() -> str:
    """It starts with the time, so that a search for recent ids skips the rest of their table."""
    return f"{time.time_ns():016x}{_RANDOM.getrandbits(64):016x}"


class Call(Versioned, frozen=True, tag="call/1"):
    """One request and its outcome: a reply, or the error that ended its last attempt."""

    id: str
    key: str
    scope: str
    run_id: str
    asked_at: datetime
    request: str
    response: str | None
    status: int | None
    attempts: int
    latency_ms: float
    reply: Reply | None
    error: str | None
