"""The flags that say how an adapter, or a memory with models of its own, is run."""

import attrs

from adb.errors import InputError, check_name, check_ranges
from adb.inference.address import Address
from adb.schemas.run import COPYING, EMBEDDERS, Options

MEMORY_LLMS = ("copying", "model")
EMBEDDER_KEY_VARIABLE = "ADB_EMBEDDER_API_KEY"


@attrs.frozen
class Setup:
    memory_llm: str | None = None
    embedder: str | None = None
    embedder_model: str | None = None
    settle: float = 0
    reopen: bool = False

    def __attrs_post_init__(self) -> None:
        check_ranges(settle=self.settle)
        if self.memory_llm is not None:
            check_name("memory LLM", self.memory_llm, MEMORY_LLMS)
        if self.embedder is not None and not self.embedder_address:
            check_name("embedder", self.embedder, [*EMBEDDERS, "http://HOST:PORT"])
        if bool(self.embedder_address) != bool(self.embedder_model):
            raise InputError("--embedder URL and --embedder-model need each other.")

    @property
    def embedder_address(self) -> Address | None:
        if self.embedder and "://" in self.embedder:
            return Address.parse(self.embedder, EMBEDDER_KEY_VARIABLE)
        return None

    def filled(self, *, adapter: bool, has_model: bool) -> "Setup":
        """With the defaults filled in. A real embedder is the point of the `vector` memory."""
        llm = self.memory_llm or ("model" if has_model else "copying")
        embedder = self.embedder or ("hashing" if adapter and llm == "copying" else "minilm")
        return attrs.evolve(self, memory_llm=llm, embedder=embedder)

    def options(self) -> Options:
        """As a result records them."""
        return {
            "memory_llm": COPYING if self.memory_llm == "copying" else "model",
            "embedder": self.embedder_name,
            "settle": float(self.settle),
            "reopen": self.reopen,
        }

    @property
    def embedder_name(self) -> str:
        if address := self.embedder_address:
            return f"{self.embedder_model} at {address.root}"
        return EMBEDDERS[self.embedder or ""]
