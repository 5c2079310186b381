"""An experiment, as its TOML file gives it."""

from adb.config import DEFAULT, Conditions
from adb.schemas.base import Part

# In place of a contract's name: the one that the trial on dev picks.
CHOSEN = "chosen"
Names = tuple[str, ...]


class Trial(Part, frozen=True):
    """What each contract is tried on. The split is always dev."""

    memory: str = str(DEFAULT.memory)
    deletion: str = str(DEFAULT.deletion)
    policy: str = str(DEFAULT.policy)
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
    # Whether it only searches, as "adb scan" does, and questions no model.
    scan: bool = False
    choose_contract: Trial | None = None
    tables: tuple[Table, ...] = ()
