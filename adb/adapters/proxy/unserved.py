"""The error for a request that the copying LLM can't answer soundly."""

from adb.errors import EpisodeError


class Unserved(EpisodeError):
    """A guess could invent a leak, and an empty answer could hide one."""

    def __init__(self, why: str) -> None:
        # Names from the request are in it, and a long one must not push the advice out.
        super().__init__(
            f"The copying LLM can't serve this request: {why[:400]}. Use a real model "
            "(--memory-llm model, or --server)."
        )
