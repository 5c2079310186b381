"""What the trained policies learn from."""

from adb.schemas.base import Versioned


class ReplyTable(Versioned, frozen=True, tag="reply-table/1"):
    """One model's replies, by dossier of `train` and template."""

    model: str
    revision: str | None
    corpus_digest: str
    prompt_digest: str
    templates: dict[str, str]
    replies: dict[str, dict[str, str]]
