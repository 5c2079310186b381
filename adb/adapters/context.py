"""What an adapter is built from."""

from pathlib import Path

import msgspec


class AdapterContext(msgspec.Struct, frozen=True):
    """One world's surroundings. They say nothing of the dossier, or of which world this is."""

    # A fresh folder. The `disk` layer searches it.
    workdir: Path
    # Unique to this world, for a back end that worlds share.
    user_id: str
    # An OpenAI-compatible base URL, for any model name and key. The `prompts` layer listens there.
    llm_url: str
