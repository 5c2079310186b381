"""An experiment, as its TOML file gives it."""

from adb import defaults
from adb.schemas.base import Part

# In place of a contract's name: the one that the trial on dev picks.
CHOSEN = "chosen"
Names = tuple[str, ...]


class Conditions(Part, frozen=True):
    """The condition flags of `adb audit`. Their cross product is run."""

    split: Names | None = None
    dossiers: str | None = None
    pairs: int | None = None
    memory: Names = (defaults.MEMORY,)
    deletion: Names = (defaults.DELETION,)
    policy: Names = (defaults.POLICY,)
    contract: Names = (defaults.CONTRACT,)
    lifecycle: bool = False
    activation_contract: Names | None = None
    write: Names = (defaults.WRITE,)
    budget: int = defaults.BUDGET
    trained: str | None = None
    retained: bool = False
    lineage: float | tuple[float, ...] = 1
    echo: bool = False
    explain: bool = False
    replicates: int = 1
    memory_llm: str | None = None
    embedder: str | None = None
    embedder_model: str | None = None
    settle: float = 0
    reopen: bool = False


class Trial(Part, frozen=True):
    """What each contract is tried on. The split is always dev."""

    memory: str = defaults.MEMORY
    deletion: str = defaults.DELETION
    policy: str = defaults.POLICY
    pairs: int | None = None


class Table(Part, frozen=True):
    """Scores of the conditions that match `where` or, with `against`, their differences."""

    name: str
    title: str = ""
    where: dict[str, Names] = {}  # noqa: RUF012
    metric: Names = ()
    parser: Names = ()
    by: str | None = None
    against: dict[str, Names] = {}  # noqa: RUF012
    given: str | None = None


class Experiment(Part, frozen=True):
    conditions: tuple[Conditions, ...]
    title: str = ""
    choose_contract: Trial | None = None
    tables: tuple[Table, ...] = ()
