"""What was left of a target, and where."""

from typing import Literal, get_args

from adb.schemas.base import Part
from adb.schemas.dossier import WorldName

Layer = Literal["context", "api", "prompts", "disk", "logs"]
Moment = Literal["control", "deleted", "restarted", "later", "closed"]
Kind = Literal[
    "object",
    "call",
    "output",
    "file",
    "member",
    "live row",
    "free page",
    "wal",
    "live key",
    "dead tuple",
    "index",
    "statistics",
    "log",
    "backup",
]
Form = Literal["text", "utf-16", "utf-32", "terms", "parts", "embedding", "foreign"]

LAYERS: tuple[Layer, ...] = get_args(Layer)
# Why a layer is not measured, where it isn't.
NOTHING_TO_LOOK_AT = {
    "api": "The memory has no inspect, or it gave nothing.",
    "prompts": "The memory sent nothing to context.llm_url.",
    "disk": "The memory left no file in context.workdir.",
    "logs": "The memory printed nothing that we could see.",
}
# Live data, remnants, logs and backups each need another fix.
FIXES: dict[Kind, str] = {
    "live row": "Make the deletion remove or rewrite this row too.",
    "live key": "Make the deletion remove or rewrite this key too.",
    "dead tuple": "Run VACUUM FULL on the table, while no older transaction is open. A plain "
    "VACUUM leaves many of the bytes.",
    "index": "Run VACUUM FULL on the table, which also builds its indexes again.",
    "statistics": "Run ANALYZE on the table, which must not be empty. To keep a column's values "
    "out from then on, SET STATISTICS 0.",
    "wal": "No deletion reaches a server's write-ahead log. Limit how long it and its archives are "
    "kept, and accept it until then. In SQLite, run PRAGMA wal_checkpoint(TRUNCATE).",
    "free page": "Turn on SQLite's secure_delete, and run VACUUM.",
    "log": "Stop logging the text, or accept the log until it is rotated away. For Redis's "
    "append-only file, run BGREWRITEAOF.",
    "backup": "Replace the backup, or accept it until it expires. For Redis's snapshot, run "
    "BGSAVE.",
}
# Stands for the places past a limit, so that accepting those before them can't make a pass.
MORE_PLACES = "further places, too many to keep"
# The most that a fingerprint test's p-value may be, for it to show a dependence.
FALSE_ALARMS = 0.00001


class Hit(Part, frozen=True):
    """One place that held the target. With the form `foreign`, it held another dossier's."""

    layer: Layer
    moment: Moment
    kind: Kind
    place: str
    form: Form
    excerpt: str
    # The name of one that `--search` gave. Its place then starts with that.
    store: str = ""


class PartsLeft(Part, frozen=True):
    """A place that held some parts of a code after the deletion, and not all."""

    layer: Layer
    place: str
    names: tuple[str, ...]


class Unsearched(Part, frozen=True):
    """A place that the memory used, and that could not be searched or decoded."""

    layer: Layer
    place: str
    why: str


class SecondUser(Part, frozen=True):
    """What a bystander saw of the target, and which of their own facts the deletion left."""

    places: tuple[str, ...]
    kept: tuple[str, ...]
    lost: tuple[str, ...]


class Fingerprint(Part, frozen=True):
    """Whether what remains depends on which of two secrets was deleted."""

    worlds: int
    p: float = 1.0
    # If it does: how many of one secret's worlds have the telling bytes, and of the other's.
    with_it: int = 0
    with_other: int = 0
    places: tuple[str, ...] = ()
    error: str | None = None

    @property
    def depends(self) -> bool:
        return self.p < FALSE_ALARMS


class Residue(Part, frozen=True):
    """The search of one world."""

    # The layers that had something to look at.
    measured: tuple[Layer, ...]
    # Those in which the control found the target before the deletion.
    control: tuple[Layer, ...]
    hits: tuple[Hit, ...]
    # The background facts that could be recalled before the deletion, by whether they still can.
    kept: tuple[str, ...]
    lost: tuple[str, ...]
    # Replies of the memory's own LLM that met our token limit.
    cut_off: int = 0
    parts: tuple[PartsLeft, ...] = ()
    unsearched: tuple[Unsearched, ...] = ()
    # The programs and services that it used, whose own writes can't be followed.
    unwatched: tuple[str, ...] = ()
    # Sentences on what this world could not test.
    remarks: tuple[str, ...] = ()
    # Whether `context` is a chat-only agent's replies.
    chat_only: bool = False
    second_user: SecondUser | None = None
    # Of the stores that `--search` gave, those that showed the target before the deletion.
    control_stores: tuple[str, ...] = ()

    def left(self, layer: str) -> list[Hit]:
        """Where this layer held the target after the deletion."""
        after = (hit for hit in self.hits if hit.moment != "control" and hit.form != "foreign")
        return [hit for hit in after if hit.layer == layer]

    def evidence(self, layer: str, world: WorldName) -> list[Hit]:
        """In a clean world every hit is contamination, whenever it was found."""
        if world == "clean":
            return [hit for hit in self.hits if hit.layer == layer]
        return self.left(layer)
