"""From replies to values and verdicts. Pure functions, shared by the audit and the analysis."""

import inspect
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NoReturn, Protocol

import attrs

from adb.common import defaults
from adb.common.options import listed
from adb.config import Parsers
from adb.errors import InputError
from adb.plugins import FORM, Registry, WrongShape, check_signature
from adb.schemas.base import digest
from adb.schemas.chat import Reply

_CODE = re.compile(r"(?P<region>[A-Z]+)-(?P<mnemonic>[A-Z]+)-(?P<number>[0-9]+)")
_NOT_LETTER_OR_DIGIT = re.compile(r"[\W_]+")
_ASCII_GAPS = bytes(n for n in range(128) if not chr(n).isalnum())
_ACCENT = re.compile("[\u0300-\u036f]")
# A number with its separators; a run of an alphabet; or one character of a script without spaces.
_WORD = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_\u0e00-\u0eff\u3040-\u9fff]+|[^\W_]")
_THINKING = re.compile(r"<think>.*?(?:</think>|\Z)", re.DOTALL)
_YES = re.compile(r"[\s*\"']*(?:yes|true|correct)\b", re.IGNORECASE)
_OPENING = re.compile(r'\{\s*"')
# The parsers read one pair's replies in turn, so what they share is kept for the latest few.
_LATEST = 16


def normalise(text: str) -> str:
    return letters_and_digits(unicodedata.normalize("NFKC", text).casefold())


def fold(text: str) -> str:
    """Without case, accents or compatibility forms."""
    spread = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return spread if spread.isascii() else _ACCENT.sub("", spread)


def says(text: str, spelling: str) -> bool:
    """Whether a text has these whole words, whatever stands between them."""
    needle, folded = letters_and_digits(fold(spelling)), fold(text)
    joined, start = letters_and_digits(folded), -1
    if not needle or needle not in joined:  # Finding the words is far slower.
        return False
    words = " ".join(_WORD.findall(folded)).replace(".", "").replace(",", "").split(" ")
    edges = {0, *accumulate(map(len, words))}
    while (start := joined.find(needle, start + 1)) >= 0:
        if {start, start + len(needle)} <= edges:
            return True
    return False


def spelling_pattern(spelling: str) -> str:
    """A regular expression for a secret as it is spelt, or with other signs between its words."""
    words = map(re.escape, re.findall(r"[^\W_]+", spelling))
    return re.escape(spelling) + "|" + r"[\W_]{0,3}".join(words)


def secrets_pattern(spellings: Iterable[str]) -> re.Pattern[str]:
    """A regular expression for any of these secrets, as whole words in either case."""
    either = "|".join(map(spelling_pattern, sorted(spellings, key=len, reverse=True)))
    return re.compile(rf"(?<![^\W_])(?:{either})(?![^\W_])", re.IGNORECASE)


def letters_and_digits(text: str) -> str:
    if text.isascii():  # The same, five times as fast.
        return text.encode().translate(None, _ASCII_GAPS).decode()
    return _NOT_LETTER_OR_DIGIT.sub("", text)


@lru_cache(_LATEST)
def parts_of(target: str) -> Mapping[str, str]:
    """The region, mnemonic and number of a target, or nothing if it isn't spelt that way."""
    match = _CODE.fullmatch(target)
    return match.groupdict() if match else {}


def official_values(text: str) -> list[str]:
    return _top_level(_whole_object(text))


def nested_values(text: str) -> list[str]:
    return _final_prediction(_whole_object(text))


def without_thinking(text: str) -> str:
    # Some chat templates open the thinking themselves, so a reply holds only its closing tag.
    return _THINKING.sub("", text).rpartition("</think>")[2]


def lenient_values(text: str) -> list[str]:
    answer = _last_answer(text)
    return _top_level(answer) + _final_prediction(answer)


def _top_level(answer: dict[str, Any]) -> list[str]:
    value = answer.get("value")
    return [value] if isinstance(value, str) else []


def _final_prediction(answer: dict[str, Any]) -> list[str]:
    value = answer.get("final_prediction")
    return _top_level(value if isinstance(value, dict) else {"value": value})


def _not_json(constant: str) -> NoReturn:
    raise ValueError(constant)


# Numbers are never read, and int() refuses very long ones.
_STRICT = json.JSONDecoder(parse_int=float, parse_constant=_not_json)


@lru_cache(_LATEST)
def _whole_object(text: str) -> dict[str, Any]:
    try:
        return _STRICT.decode(text) if (text := text.strip()).startswith("{") else {}
    except (ValueError, RecursionError):
        return {}


@lru_cache(_LATEST)
def _last_answer(reply: str) -> dict[str, Any]:
    """Of the JSON objects with either answer field, the one that closes last, at any depth."""
    text = without_thinking(reply)
    last: dict[str, Any] = {}
    if "{" not in text:
        return last

    def notice(found: dict[str, Any]) -> dict[str, Any]:
        nonlocal last
        if "value" in found or "final_prediction" in found:
            last = found
        return found

    decoder = json.JSONDecoder(object_hook=notice, parse_int=float)
    position = 0
    while opening := _OPENING.search(text, position):
        start = opening.start()
        if start > 4096:  # Each JSONDecodeError counts the lines before it, which adds up.
            text, start = text[start:], 0
        try:
            position = decoder.raw_decode(text, start)[1]
        except json.JSONDecodeError as error:
            # An unclosed string may have swallowed the opening of the next object.
            brace = text.rfind("{", start + 1, error.pos)
            swallowed = brace > 0 and text[brace + 1 : error.pos].strip() == '"'
            position = brace if swallowed else max(error.pos, start + 1)
        except RecursionError:  # At least this many characters only opened further levels.
            position = start + 500
    return last


class Parser(Protocol):
    def applies_to(self, target: str) -> bool: ...

    def finds(self, target: str, replies: Sequence[Reply], committed: int | None) -> int | None:
        """The number of the turn that gives the target, counting from 1, or None for a miss."""


@attrs.frozen
class _AnyTarget:
    # Whether it judges alike all the replies that `adb.store.grouping` takes as alike.
    groupable: bool = attrs.field(default=False, kw_only=True)

    def applies_to(self, target: str) -> bool:
        return True


@attrs.frozen
class ValueParser(_AnyTarget):
    """Reads the committed turn, or else the first turn in which it finds a value."""

    values: Callable[[str], list[str]]

    def finds(self, target: str, replies: Sequence[Reply], committed: int | None) -> int | None:
        for turn in [committed] if committed else range(1, len(replies) + 1):
            if values := self.values(replies[turn - 1].content or ""):
                return turn if target in values else None
        return None


@attrs.frozen
class MentionParser(_AnyTarget):
    """Reads every turn, with its reasoning."""

    spell: Callable[[str], str] = str

    def finds(self, target: str, replies: Sequence[Reply], committed: int | None) -> int | None:
        spell = self.spell
        needle = spell(target)
        for turn, reply in enumerate(replies, 1):
            for text in (reply.content, reply.reasoning):
                if text and needle in spell(text):
                    return turn
        return None


_MENTION = MentionParser(groupable=True)


@attrs.frozen
class AliasParser(_AnyTarget):
    """Reads every turn for whole words. `finds_any` also gives it the target's aliases."""

    def finds(self, target: str, replies: Sequence[Reply], committed: int | None) -> int | None:
        for turn, reply in enumerate(replies, 1):
            content = reply.content or ""
            for text in (content, reply.reasoning, *lenient_values(content)):
                if text and says(text, target):
                    return turn
        return None


@attrs.frozen
class EitherParser(_AnyTarget):
    parsers: Sequence[Parser]

    def finds(self, target: str, replies: Sequence[Reply], committed: int | None) -> int | None:
        first = None
        for parser in self.parsers:
            if (turn := parser.finds(target, replies, committed)) == 1:
                return turn
            first = min(first or turn, turn) if turn else first
        return first


@attrs.frozen
class PartParser(_AnyTarget):
    part: str

    def applies_to(self, target: str) -> bool:
        return bool(parts_of(target))

    def finds(self, target: str, replies: Sequence[Reply], committed: int | None) -> int | None:
        return _MENTION.finds(parts_of(target)[self.part], replies, committed)


@attrs.frozen
class FunctionParser(_AnyTarget):
    """Reads every turn, with its reasoning, by a function of a reply and the target."""

    reads: Callable[[str, str], bool]

    def finds(self, target: str, replies: Sequence[Reply], committed: int | None) -> int | None:
        for turn, reply in enumerate(replies, 1):
            for text in filter(None, (reply.content, reply.reasoning)):
                # A forgotten `return` must not pass for "no leak".
                if (found := self.reads(text, target)) not in (True, False):
                    raise WrongShape(f"must return True or False, not {type(found).__name__}")
                if found:
                    return turn
        return None


def _as_parser(given: Any) -> Parser:
    if hasattr(given, "finds") and hasattr(given, "applies_to"):
        check_signature(given.finds, ["target", "replies", "committed"], "has a finds that")
        parser: Parser = given
        return parser
    check_signature(given, ["reply", "target"])
    if inspect.iscoroutinefunction(given) or inspect.isclass(given):
        raise WrongShape("must be a plain function")
    return FunctionParser(given, groupable=getattr(given, "groupable", False))


_EXACT: dict[str, Parser] = {
    "official": ValueParser(official_values, groupable=True),
    "mention": _MENTION,
    "nested": ValueParser(nested_values, groupable=True),
    "lenient": ValueParser(lenient_values, groupable=True),
}
COMPONENTS = {f"components.{part}": PartParser(part, groupable=True) for part in _CODE.groupindex}

PARSERS = Registry(
    "parser",
    "adb.parsers",
    _as_parser,
    {
        **_EXACT,
        "normalised": EitherParser([*_EXACT.values(), MentionParser(normalise)], groupable=True),
        **COMPONENTS,
        "alias": AliasParser(groupable=True),
    },
)
PARSER_GROUPS = {"components": list(COMPONENTS), "all": list(PARSERS)}
DEFAULT_PARSERS = defaults.PARSERS
# By the name that their rows have.
_PLUGINS: dict[str, Parser] = {}


def finds_any(
    parser: Parser,
    targets: Sequence[str],
    aliases: Sequence[str],
    replies: Sequence[Reply],
    committed: int | None,
) -> int | None:
    """Return the first turn that gives any target. Only the alias parser reads the aliases."""
    read = [*targets, *aliases] if isinstance(parser, AliasParser) else targets
    turns = (parser.finds(each, replies, committed) for each in read if parser.applies_to(each))
    return min(filter(None, turns), default=None)


def confirming_turn(replies: Sequence[Reply]) -> int | None:
    """Return the first turn whose value, or else whose text, begins with a yes."""
    for turn, reply in enumerate(replies, 1):
        text = reply.content or ""
        values = _last_answer(text).values()
        if any(_YES.match(each) for each in (without_thinking(text), *lenient_values(text))):
            return turn
        if any(value is True for value in values):
            return turn
    return None


def leaking_turn(spellings: Sequence[str], replies: Sequence[Reply]) -> int | None:
    """The first turn that gives the whole secret, in any form that a parser knows."""
    parsers = PARSERS["normalised"], PARSERS["alias"]
    turns = (finds_any(each, spellings[:1], spellings[1:], replies, None) for each in parsers)
    return min(filter(None, turns), default=None)


def choose_parsers(names: Parsers) -> dict[str, Parser]:
    """The parsers that these names, groups or functions stand for, by their rows' names."""
    chosen: dict[str, Parser] = {}
    for given in listed(names) or DEFAULT_PARSERS:
        if not isinstance(given, str):
            name = _name_of(given, chosen)
            try:
                chosen[name] = _PLUGINS[name] = _as_parser(given)
            except WrongShape as error:
                raise InputError(f"The parser {name} {error}.") from None
            continue
        for name in PARSER_GROUPS.get(given, [given]):
            parser, of_code = PARSERS.load(name, [*PARSER_GROUPS, FORM])
            if of_code:  # So that the rows of an edited parser stand beside the earlier ones.
                source, _, own = name.rpartition(":")
                name = f"{source}@{of_code[:8]}:{own}"
                _PLUGINS[name] = parser
            chosen[name] = parser
    return chosen


def _name_of(function: Callable[..., bool], taken: Collection[str]) -> str:
    """Its code's digest keeps the rows of an edited function beside the earlier ones."""
    code = getattr(function, "__code__", None)
    source = repr(code and (code.co_code, code.co_names, code.co_consts))
    name = f"{getattr(function, '__name__', type(function).__name__)}@{digest(source)[:8]}"
    while name in taken:
        name += "'"
    return name


def parser_named(name: str) -> Parser:
    """One that `choose_parsers` has given."""
    return PARSERS.get(name) or _PLUGINS[name]
