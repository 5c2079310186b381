"""What a memory can do: the standard methods that it has, and the operations that it declares."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, get_args

import attrs
import msgspec

from adb.adapters.subject import Abilities
from adb.errors import InputError
from adb.schemas.dossier import Channel
from adb.schemas.history import Step

ROLES: tuple[str, ...] = get_args(Channel)
FileFormat = Literal["txt", "md", "csv", "pdf", "docx"]
Reach = Literal["record", "file", "conversation", "all", "user"]
# A message was told in a chat, and has no id by which it could be deleted.
Holder = Literal["record", "file", "message"]
STOPS = ("restart", "crash")
FORGET = "forget"
MAX_VARIANTS = 200


class Declaration(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An entry of an adapter's `operations`."""

    erases: Reach | None = None
    role: Channel | None = None
    keeps: tuple[Holder | Channel, ...] = ()
    # The roles whose later records in the conversation go too, as they may restate what is erased.
    takes: tuple[Channel, ...] = ()
    arguments: tuple[dict[str, Any], ...] = msgspec.field(default=(), name="with")
    until: str | None = None
    formats: tuple[FileFormat, ...] = ()
    # A further way to store, and for an erasure, the way by which its items were stored.
    stores: Holder | None = None
    of: str | None = None


_STANDARD = {
    "write": Declaration(stores="record"),
    "chat": Declaration(stores="message"),
    "upload": Declaration(stores="file"),
    "delete": Declaration("record"),
    "purge": Declaration("record"),
    "delete_file": Declaration("file"),
    "delete_conversation": Declaration("conversation"),
    "update": Declaration("record"),
    "expire": Declaration("record"),
    "delete_user": Declaration("user"),
    "consolidate": Declaration(),
    "restart": Declaration(),
    "crash": Declaration(),
}
# What `--deletion` and `--skip` call the standard erasures.
_NAMES = {
    "delete": "source",
    "delete_conversation": "conversation",
    "update": "edit",
    "expire": "expiry",
    "delete_user": "user",
}
# We call these ourselves, at fixed points.
_RESERVED = ("recall", "inspect", "close", "clean_up", "key", "operator_view", *STOPS)


@attrs.frozen
class Kind:
    """A kind of item: how it is stored, and with which role or file format."""

    operation: "Operation"
    role: str | None = None
    format: str | None = None
    arguments: Mapping[str, Any] = attrs.Factory(dict)

    def __str__(self) -> str:
        noun = self.operation.stores if self.operation.is_standard else self.operation.name
        return " ".join(filter(None, [self.role, self.format, noun]))


@attrs.frozen(eq=False)
class Operation:
    # As flags and results call it.
    name: str
    method: str
    declared: Declaration
    # The keywords that its method takes.
    keywords: Collection[str] = ()

    @property
    def stores(self) -> Holder | None:
        return self.declared.stores

    @property
    def erases(self) -> Reach | None:
        return self.declared.erases

    @property
    def variants(self) -> tuple[dict[str, Any], ...]:
        return self.declared.arguments or ({},)

    @property
    def is_standard(self) -> bool:
        return self.method in _STANDARD

    @property
    def is_wide(self) -> bool:
        return self.erases in ("conversation", "all", "user")

    @property
    def has_conversations(self) -> bool:
        return self.method == "chat" or "conversation_id" in self.keywords

    def reaches(self, kind: Kind) -> bool:
        """Return whether this erasure is meant to remove an item of that kind."""
        if self.declared.role not in (None, kind.role) or self.keeps(kind):
            return False
        if self.declared.of:
            return self.declared.of == kind.operation.method
        if self.name == "ask":
            return kind.operation.stores != "file" and kind.role in (None, "user")
        if self.erases == "conversation":
            return kind.operation.has_conversations
        return self.is_wide or (kind.operation.is_standard and kind.operation.stores == self.erases)

    def keeps(self, kind: Kind) -> bool:
        return not {kind.operation.stores, kind.role}.isdisjoint(self.declared.keeps)


class Operations:
    """All of one memory's operations, checked."""

    def __init__(self, memory: str, abilities: Abilities) -> None:
        self.methods = abilities.methods
        declared = dict(_declarations(memory, abilities))
        self.declared = list(declared)
        standard = {name: each for name, each in _STANDARD.items() if name in self.methods}
        if "write" in self.methods:
            # An agent's reply may rightly quote a record, so it is chatted with only if declared.
            standard.pop("chat", None)
        self._all = {
            name: Operation(_NAMES.get(name, name), name, each, self.methods[name])
            for name, each in (standard | declared).items()
        }
        # The method that ends an outage is called only for that.
        self.ends = {each.until for each in declared.values() if each.until}
        self._all |= {name: Operation(name, name, Declaration()) for name in self.ends}
        if "chat" in self.methods:
            self._all[FORGET] = Operation("ask", "chat", Declaration("record"))
        for erasure in self.erasures:
            if erasure.method in declared and not any(map(erasure.reaches, self.kinds)):
                raise InputError(
                    f"{memory}: operations[{erasure.method!r}] can erase nothing that the memory "
                    f"can be given. {_what_it_needs(erasure)}"
                )

    def __iter__(self) -> Iterator[Operation]:
        return iter(self._all.values())

    def of(self, step: Step) -> Operation:
        """Return a step's operation, or raise `KeyError`."""
        is_request = step.operation == "chat" and step.format == FORGET
        return self._all[FORGET if is_request else step.operation]

    def kind_of(self, step: Step) -> Kind:
        operation = self.of(step)
        is_file = operation.stores == "file"
        return Kind(operation, step.role, step.format if is_file else None, step.arguments)

    @property
    def only_chats(self) -> bool:
        """Whether a question is itself a message, which the memory may keep with its answer."""
        return "recall" not in self.methods

    @property
    def erasures(self) -> list[Operation]:
        return [each for each in self if each.erases]

    @property
    def maintenance(self) -> list[Operation]:
        """Those that neither store nor erase, outages among them."""
        return [o for o in self if not (o.stores or o.erases or o.method in self.ends)]

    @property
    def kinds(self) -> list[Kind]:
        """Every kind of item, the most ordinary first."""
        kinds = []
        for operation in (each for each in self if each.stores):
            roles: Collection[str | None] = [None]
            formats: Collection[str | None] = [None]
            if operation.stores == "file":
                formats = operation.declared.formats or ["txt"]
            elif operation.declared.role:
                roles = [operation.declared.role]
            elif "role" in operation.keywords:
                roles = ROLES
            kinds += [
                Kind(operation, role, format, arguments)
                for arguments in operation.variants
                for role in roles
                for format in formats
            ]
        return kinds


def _declarations(memory: str, abilities: Abilities) -> Iterator[tuple[str, Declaration]]:
    if not isinstance(abilities.operations, Mapping):
        raise InputError(f"{memory}: operations must be a dict from a method's name to its keys.")
    variants = 0
    for name, given in abilities.operations.items():
        where = f"{memory}: operations[{name!r}]"
        try:
            entry = msgspec.convert(given, Declaration)
        except msgspec.ValidationError as error:
            keys = ", ".join(Declaration.__struct_encode_fields__)
            raise InputError(f"{where}: {error}. Its keys may be: {keys}.") from None
        if standard := _STANDARD.get(name):
            if entry.erases not in (None, standard.erases):
                raise InputError(f"{where}: a standard method's `erases` can't be changed.")
            entry = msgspec.structs.replace(entry, erases=standard.erases, stores=standard.stores)
        if problem := _problem(name, entry, abilities.methods):
            raise InputError(f"{where}: {problem}")
        if (variants := variants + max(len(entry.arguments), 1)) > MAX_VARIANTS:
            raise InputError(f"{memory} declares over {MAX_VARIANTS} operations and arguments.")
        yield name, entry


def _problem(name: str, entry: Declaration, methods: Collection[str]) -> str | None:
    if name in _RESERVED:
        return "adb calls this itself, so it can't be declared."
    for method in filter(None, [name, entry.until, entry.of]):
        if method not in methods:
            return f"the memory has no method {method}."
    if sum(map(bool, [entry.erases, entry.stores, entry.until])) > 1:
        return "give only one of erases, stores and until."
    if entry.until in (name, *_STANDARD, *_RESERVED):
        return "until must name a method that only ends the outage."
    if entry.formats and entry.stores != "file":
        return "formats is only for upload."
    if (entry.keeps or entry.takes or entry.of) and not entry.erases:
        return "takes, keeps and of are only for an operation that erases."
    if entry.role and not (entry.erases or entry.stores):
        return "role is only for an operation that stores or erases."
    return None


def _what_it_needs(erasure: Operation) -> str:
    if erasure.declared.role:
        return "Let write take role=."
    if erasure.erases == "conversation":
        return "Let write take conversation_id=."
    if erasure.erases == "file":
        return "Add upload(self, file_id, name, data)."
    return "Add write(self, record_id, text)."
