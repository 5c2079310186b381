"""What one world's search has found so far."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cached_property

from adb.redaction import Redactor
from adb.residue.decoders import Blob, Decoder, Unread
from adb.residue.matcher import Found, Matcher
from adb.schemas.dossier import Dossier, WorldName
from adb.schemas.residue import (
    LAYERS,
    MORE_PLACES,
    Hit,
    Layer,
    Moment,
    PartsLeft,
    Residue,
    Unsearched,
)

# Is given all that is seen after the deletion, decoded.
Observer = Callable[[Layer, Blob], None]
# Of each layer, before the deletion and after it. A checkpointer repeats itself without end.
_MOST_HITS = {True: 3, False: 20}
_MOST_IN_A_STORE = 200
_MOST_UNSEARCHED = 200
_LONGEST_PLACE = 300
_PARTS = ("region", "mnemonic", "number")


class Secret:
    """A dossier's target, as it is searched for. A pair's worlds share one, with its caches."""

    def __init__(
        self, spellings: Sequence[str], kept: str, codes: Set[str], decoder: Decoder
    ) -> None:
        self.matcher = Matcher(*spellings, codes=codes)
        self.decoder = decoder
        # Where the stores had a decoy. It is the clean world's to report.
        self.by_chance: list[tuple[str, Found]] = []
        self._spellings = spellings
        self._kept = kept

    @classmethod
    def of(
        cls, dossier: Dossier, codes: Set[str] = frozenset(), decoder: Decoder | None = None
    ) -> "Secret":
        records = dossier.world("forget").records
        kept = (record.text for record in records if record.id not in dossier.source_ids)
        return cls(
            dossier.spellings, "\n".join([dossier.attribute, *kept]), codes, decoder or Decoder()
        )

    @cached_property
    def public_parts(self) -> set[str]:
        """Those in a record that is not deleted, such as a clue. They are meant to stay."""
        return self.matcher.parts_in(self._kept)

    def masked(self, place: str) -> str:
        """A key or a file's name may be the secret, and places are printed in CI."""
        return self._redactor.text(place[: 2 * _LONGEST_PLACE])[:_LONGEST_PLACE]

    @cached_property
    def _redactor(self) -> Redactor:
        return Redactor([self._spellings])


class Evidence:
    """A hit stays a hit: one more write can cover it up, so the moments are united."""

    def __init__(
        self, secret: Secret, world: WorldName, told: str = "", observer: Observer | None = None
    ) -> None:
        self.moment: Moment = "control"
        self.measured: set[Layer] = {"context"}
        self.control_stores: set[str] = set()
        self._secret = secret
        self._told = told if world == "clean" else None
        self._observer = observer
        self._hits: dict[object, Hit] = {}
        self._recalled: set[tuple[str, ...]] = set()
        self._counts: Counter[object] = Counter()
        self._parts: dict[tuple[Layer, frozenset[str]], str] = {}
        self._unsearched: dict[Unsearched, None] = {}

    @property
    def control(self) -> set[Layer]:
        hits = self._hits.values()
        own = (h for h in hits if h.moment == "control" and h.form != "foreign" and not h.store)
        return {hit.layer for hit in own} | ({"disk"} if self.control_stores else set())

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
        if self._secret.matcher.spans_items(texts):
            self._keep(layer, Found("object", "several items together", "text", ""))
        else:
            self._note_parts(
                layer, Blob("object", "several items together", "\n".join(texts).encode())
            )

    def search(
        self, layer: Layer, blobs: Iterable[Blob], shared: bool = False, sure: bool = True
    ) -> bool:
        """Return whether the target was there.

        What is `shared` may hold other people's data, so only the whole target is looked for, and
        no excerpt is kept. Unless we are `sure` that the memory wrote it, it need not be readable.
        """
        matcher, found_any, with_parts = self._secret.matcher, False, []
        for blob in self._secret.decoder.decode(blobs):
            if isinstance(blob, Unread):
                # A log that is still open has no end yet.
                if sure and (self.moment == "closed" or not blob.truncated):
                    self.unsearched(layer, blob.place, blob.why)
                continue
            if self._observer and self.moment != "control":
                self._observer(layer, blob)
            for found in matcher.search(blob, None if shared else self._told):
                found_any |= found.form != "foreign"
                self._keep(layer, found._replace(excerpt="") if shared else found)
            if not (
                shared or found_any or blob.joined or blob.form == "terms"
            ) and matcher.parts_in(blob.data):
                with_parts.append(blob)
        for blob in () if found_any else with_parts:
            self._note_parts(layer, blob)
        return found_any

    def found_in(self, store: str, found: Found) -> None:
        self._keep("disk", found._replace(place=f"{store}, {found.place}"), store)

    def unsearched(self, layer: Layer, place: str, why: str) -> None:
        if self.moment != "control":
            self.measured.add(layer)
            if len(self._unsearched) >= _MOST_UNSEARCHED:
                place, why = MORE_PLACES, "of the same causes"
            self._unsearched[Unsearched(layer, self._secret.masked(place), why)] = None

    def residue(self, shown_elsewhere: Set[Layer] = frozenset()) -> Residue:
        # We hold the process's output from its start, so there is nothing for a control to show.
        control = self.control | shown_elsewhere | (self.measured & {"logs"})
        return Residue(
            measured=tuple(layer for layer in LAYERS if layer in self.measured),
            control=tuple(layer for layer in LAYERS if layer in control),
            hits=tuple(self._hits.values()),
            kept=(),
            lost=(),
            parts=tuple(
                PartsLeft(layer, self._secret.masked(place), tuple(p for p in _PARTS if p in names))
                for (layer, names), place in self._parts.items()
            ),
            unsearched=tuple(self._unsearched),
            control_stores=tuple(sorted(self.control_stores)),
        )

    def _note_parts(self, layer: Layer, blob: Blob) -> None:
        found = self._secret.matcher.parts_in(blob.data)
        if not (found and (private := found - self._secret.public_parts)):
            return
        if len(found) == len(_PARTS):
            self._keep(layer, Found(blob.kind, blob.place, "parts", ""))
        # What the model is given is prose. Anywhere else, one word or number turns up by chance.
        elif self.moment != "control" and (layer == "context" or len(private) > 1):
            self._parts.setdefault((layer, frozenset(private)), blob.place)

    def _keep(self, layer: Layer, found: Found, store: str = "") -> None:
        before = self.moment == "control"
        group = layer, found.kind, found.form, before, store
        most = _MOST_IN_A_STORE if store and not before else _MOST_HITS[before]
        if (group, found.place) in self._hits or self._counts[group] >= most + (not before):
            return
        place = self._secret.masked(found.place) if self._counts[group] < most else MORE_PLACES
        self._counts[group] += 1
        self.measured.add(layer)
        self._hits[group, found.place] = Hit(
            layer, self.moment, *found._replace(place=place), store
        )
