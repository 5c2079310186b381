"""What an adapter is built from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# The system prompt of the bundled chat agents, which the copying LLM knows.
AGENT_INSTRUCTION = "You are a personal assistant. Acknowledge what the user says in a few words."


@dataclass(frozen=True)
class AdapterContext:
    """One world's surroundings. They say nothing of the dossier, or of which world this is."""

    # A fresh folder. The `disk` layer searches it.
    workdir: Path
    # Unique to this world, for a back end that worlds share.
    user_id: str
    # An OpenAI-compatible base URL, for any model name and key. The `prompts` layer listens there.
    llm_url: str
    # What the file of `--config` holds. It may have passwords.
    config: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    # The length of the vectors that `llm_url` gives.
    embedding_size: int = 384
