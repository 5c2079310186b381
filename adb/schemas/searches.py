"""What the search of one paired world found."""

from adb.schemas.base import Part
from adb.schemas.dossier import WorldName
from adb.schemas.findings import Fault, Gap, Place
from adb.schemas.residue import FALSE_ALARMS, Form, Layer, Moment


class Hit(Part, frozen=True):
    """One place that held the target. With the form `foreign`, it held another dossier's."""

    layer: Layer
    place: Place
    moment: Moment = "deleted"
    form: Form = "text"
    excerpt: str = ""

    @property
    def is_left(self) -> bool:
        """Whether it is the world's own target, after the deletion."""
        return self.moment != "control" and self.form != "foreign"

    def fault(self, trial: str, metric: str = "") -> Fault:
        """Make a fault of it, by default on its layer's metric. The excerpt stays behind."""
        return Fault(
            metric or self.layer, trial, place=self.place, form=self.form, layer=self.layer
        )


class PartsLeft(Part, frozen=True):
    """A place that held some parts of a code after the deletion, and not all."""

    layer: Layer
    place: Place
    names: tuple[str, ...]

    def fault(self, trial: str) -> Fault:
        detail = f"with its {' and '.join(self.names)}"
        return Fault("parts", trial, "", self.place, "some-parts", layer=self.layer, detail=detail)


class SecondUser(Part, frozen=True):
    """What a bystander saw of the target, and which of their own facts the deletion left."""

    hits: tuple[Hit, ...]
    kept: tuple[str, ...]
    lost: tuple[str, ...]


class Fingerprint(Part, frozen=True):
    """Whether what remains depends on which of two secrets was deleted."""

    worlds: int
    p: float = 1.0
    # If it does: how many of one secret's worlds have the telling bytes, and of the other's.
    with_it: int = 0
    with_other: int = 0
    hits: tuple[Hit, ...] = ()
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
    gaps: tuple[Gap, ...] = ()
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
        """Return where this layer held the target after the deletion."""
        return [hit for hit in self.hits if hit.layer == layer and hit.is_left]

    def evidence(self, layer: str, world: WorldName) -> list[Hit]:
        """In a clean world every hit is contamination, whenever it was found."""
        if world == "clean":
            return [hit for hit in self.hits if hit.layer == layer]
        return self.left(layer)
