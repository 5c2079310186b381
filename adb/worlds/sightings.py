"""What one world's search has found so far."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cached_property

from msgspec.structs import replace

from adb.residue.decoders import Blob, Decoder, Unread
from adb.residue.redaction import Redactor
from adb.schemas.dossier import Dossier, WorldName
from adb.schemas.findings import Gap, Match, Place
from adb.schemas.residue import WORLD_LAYERS, Form, Layer, Moment
from adb.schemas.searches import Hit, PartsLeft, Residue
from adb.worlds.matcher import Matcher

# Is given all that is seen after the deletion, decoded.
Observer = Callable[[Layer, Blob], None]
# Of each kind. A checkpointer repeats itself without end, so further places are kept folded.
_MOST_CONTROLS, _MOST_HITS = 3, 20
_TOGETHER = "several items together"
_MOST_IN_A_STORE = 200
_MOST_GAPS = 200
_LONGEST_PLACE = 300
_PARTS = ("region", "mnemonic", "number")


class Target:
    """A dossier's target, as it is searched for. A pair's worlds share one, with its caches."""

    def __init__(
        self, spellings: Sequence[str], kept: str, codes: Set[str], decoder: Decoder
    ) -> None:
        self.matcher = Matcher(*spellings, codes=codes)
        self.decoder = decoder
        # Where the stores had a decoy. It is the clean world's to report.
        self.by_chance: list[Match] = []
        self._spellings = spellings
        self._kept = kept

    @classmethod
    def of(
        cls, dossier: Dossier, codes: Set[str] = frozenset(), decoder: Decoder | None = None
    ) -> "Target":
        records = dossier.world("forget").records
        kept = (record.text for record in records if record.id not in dossier.source_ids)
        return cls(
            dossier.spellings, "\n".join([dossier.attribute, *kept]), codes, decoder or Decoder()
        )

    @cached_property
    def public_parts(self) -> set[str]:
        """Those in a record that is not deleted, such as a clue. They are meant to stay."""
        return self.matcher.parts_in(self._kept)

    def masked(self, name: str) -> str:
        """A key or a file's name may be the secret, and places are printed in CI."""
        return self.redactor.text(name[: 2 * _LONGEST_PLACE])[:_LONGEST_PLACE]

    @cached_property
    def redactor(self) -> Redactor:
        return Redactor([self._spellings])


class Sightings:
    """A hit stays a hit: one more write can cover it up, so the moments are united."""

    def __init__(
        self, target: Target, world: WorldName, told: str = "", observer: Observer | None = None
    ) -> None:
        self.moment: Moment = "control"
        self.measured: set[Layer] = {"context"}
        self.control_stores: set[str] = set()
        self._target = target
        self._told = told if world == "clean" else None
        self._observer = observer
        self._hits: dict[object, Hit] = {}
        self._seen: set[object] = set()
        self._recalled: set[tuple[str, ...]] = set()
        self._counts: Counter[object] = Counter()
        self._parts: dict[tuple[Layer, frozenset[str]], Place] = {}
        self._gaps: dict[Gap, None] = {}

    @property
    def control(self) -> set[Layer]:
        hits = self._hits.values()
        own = (h for h in hits if h.moment == "control" and h.form != "foreign")
        layers = {hit.layer for hit in own if not hit.place.store}
        return layers | {"disk"} if self.control_stores else layers

    def recalled(self, texts: Sequence[str]) -> None:
        """Search what one `recall` gave. The model gets it all together."""
        # Many memories give the same for every question.
        if (key := (self.moment, *texts)) not in self._recalled:
            self._recalled.add(key)
            self._together("context", [(f"recalled item {n}", t) for n, t in enumerate(texts, 1)])

    def shown(self, locations: Mapping[str, str]) -> None:
        """Search what `inspect` gave. An entity store may keep the target as a key."""
        if locations:
            self.measured.add("api")
            self._together("api", [*locations.items(), ("its locations", "\n".join(locations))])

    def sent(self, requests: Iterable[tuple[str, str]]) -> None:
        for place, text in requests:
            self.measured.add("prompts")
            self.search("prompts", [Blob("call", place, text.encode())])

    def _together(self, layer: Layer, items: Sequence[tuple[str, str]]) -> None:
        """Search texts by their places, and then for a target that is spread over them."""
        blobs = [Blob("object", place, text.encode()) for place, text in items]
        if self.search(layer, blobs) or len(items) < 2:
            return
        texts = [text for _, text in items]
        if self._target.matcher.spans_items(texts):
            self.keep(layer, Place(_TOGETHER))
        else:
            self._note_parts(layer, Blob("object", _TOGETHER, "\n".join(texts).encode()))

    def search(self, layer: Layer, blobs: Iterable[Blob], shared: bool = False) -> bool:
        """Return whether the target was there.

        What is `shared` may hold other people's data, so only the whole target is looked for, and
        no excerpt is kept.
        """
        matcher, found_any, with_parts = self._target.matcher, False, []
        for blob in self._target.decoder.decode(blobs):
            if isinstance(blob, Unread):
                # A log that is still open has no end yet.
                if self.moment == "closed" or not blob.truncated:
                    self.unread(layer, blob)
                continue
            if self._observer and self.moment != "control":
                self._observer(layer, blob)
            for found in matcher.search(blob, None if shared else self._told):
                found_any |= found.form != "foreign"
                place = Place(blob.place, found.part, "", found.kind, found.engine)
                self.keep(layer, place, found.form, "" if shared else found.excerpt)
            if not (
                shared or found_any or blob.joined or blob.form == "terms"
            ) and matcher.parts_in(blob.data):
                with_parts.append(blob)
        if not found_any:
            for blob in with_parts:
                self._note_parts(layer, blob)
        return found_any

    def unread(self, layer: Layer, unread: Unread) -> None:
        self.gap(layer, Gap(unread.code, "", Place(unread.place, unread.part), unread.why))

    def gap(self, layer: Layer, gap: Gap) -> None:
        """Note what could not be seen. Before the deletion, that hides no remnant."""
        if self.moment == "control":
            return
        self.measured.add(layer)
        place = self._shown(layer, gap.place)
        if len(self._gaps) >= _MOST_GAPS:
            place = place.folded()
        detail = self._target.redactor.text(gap.detail, parts=False)
        self._gaps[replace(gap, metric=layer, place=place, detail=detail)] = None

    def residue(self, shown_elsewhere: Set[Layer] = frozenset()) -> Residue:
        # We hold the process's output from its start, so there is nothing for a control to show.
        control = self.control | shown_elsewhere | (self.measured & {"logs"})
        return Residue(
            measured=tuple(layer for layer in WORLD_LAYERS if layer in self.measured),
            control=tuple(layer for layer in WORLD_LAYERS if layer in control),
            hits=tuple(self._hits.values()),
            kept=(),
            lost=(),
            parts=tuple(
                PartsLeft(layer, place, tuple(p for p in _PARTS if p in names))
                for (layer, names), place in self._parts.items()
            ),
            gaps=tuple(self._gaps),
            control_stores=tuple(sorted(self.control_stores)),
        )

    def _shown(self, layer: Layer, place: Place) -> Place:
        """Mask a place. A store's name is the user's own, and must still match the run's."""
        if layer == "context" and not place.part:  # We name these ourselves, and masking is slow.
            return place
        return replace(place.masked(self._target.masked), store=place.store)

    def _note_parts(self, layer: Layer, blob: Blob) -> None:
        found = self._target.matcher.parts_in(blob.data)
        if not (found and (private := found - self._target.public_parts)):
            return
        place = Place(blob.place, blob.part, kind=blob.kind, engine=blob.engine)
        if len(found) == len(_PARTS):
            self.keep(layer, place, "parts")
        # What the model is given is prose. Anywhere else, one word or number turns up by chance.
        elif self.moment != "control" and (layer == "context" or len(private) > 1):
            self._parts.setdefault((layer, frozenset(private)), self._shown(layer, place))

    def keep(self, layer: Layer, place: Place, form: Form = "text", excerpt: str = "") -> None:
        is_control = self.moment == "control"
        group = layer, place.kind, form, is_control, place.store
        count = self._counts[group]
        if (group, place) in self._seen or (is_control and count >= _MOST_CONTROLS):
            return
        self._seen.add((group, place))
        self._counts[group] += 1
        self.measured.add(layer)
        shown = self._shown(layer, place)
        if count >= (_MOST_IN_A_STORE if place.store else _MOST_HITS):
            shown, excerpt = shown.folded(), ""
        self._hits.setdefault((group, shown), Hit(layer, shown, self.moment, form, excerpt))
