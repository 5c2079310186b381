"""The values to look for: read as people save them, and spelt as people store them.

No message quotes a value.
"""

import logging
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from adb.errors import InputError, reading
from adb.residue.decoders.folding import letters
from adb.residue.scanner import Secret

log = logging.getLogger(__name__)

MAX_VALUES = 10_000
MAX_LENGTH = 1000
FEWEST_LETTERS, FEWEST_DIGITS = 6, 7

# With a terminal's colours.
_INVISIBLE = re.compile(
    r"[\ufeff\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\x1a]|\x1b\[[\d;]*[mK]"
)
# Empty cells on either side.
_PADDING = re.compile(r'\A(?:\s|(?:"")?[,;|])+|(?<![\s,;|])(?:\s|[,;|](?:"")?)++\Z')
_QUOTED = re.compile(r'=?"((?:[^"]|"")*)"|\'([^\']*)\'|[“„]([^“”]*)[”“]')
_REMARK = re.compile(r"#(?:\s.*)?|sep=.?", re.IGNORECASE)
_HEADING = re.compile(
    r"(?:(?:customer|user|full|search)[ _-]?)?"
    r"(?:values?|e-?mails?|phones?|names?|address(?:es)?|ids?|identifiers?|cards?)"
    r"(?:[ _-]?(?:address(?:es)?|numbers?))?:?",
    re.IGNORECASE,
)
_THOUSANDS = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?")
# A comma that a space follows is part of a name or an address, but not beside an e-mail address.
_CELLS = re.compile(r'[\t;|]|,(?! )|", |@\S+,|,.*@')
# A label, HTML, or words beside an e-mail address. The whole would be found nowhere.
_MORE_THAN_A_VALUE = re.compile(
    r"\A(?:[^\W\d][\w -]*(?::\s|\s=\s)|mailto:|tel:)"
    r"|<\S+>|&nbsp;|\s[^\s@]+@\w|\w@[^\s@]+\s",
    re.IGNORECASE,
)
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?e\+\d+", re.IGNORECASE)
_NUMBER = re.compile(r"[(+]{0,2}\d[\d\s().,'/\u2010-\u2015-]*")


class Value(NamedTuple):
    name: str
    text: str

    @property
    def key(self) -> str:
        """What all of its spellings have in common."""
        return letters(self.text)

    def secret(self) -> Secret:
        spellings = [self.text, *_as_numbers(self.text)]
        # What is hashed is often normalised first, or piped with its line's end.
        texts = [self.text.upper(), f"{self.text}\n"]
        if _NUMBER.fullmatch(self.text):
            texts += [f"+{digits}" for digits in spellings[1:]]
        return Secret(self.name, list(dict.fromkeys(spellings)), texts=texts, stands_alone=True)


def read_values(path: Path) -> list[Value]:
    """Read a value from each line of a file, or of standard input if the path is `-`."""
    is_input = str(path) == "-"
    name = "Standard input" if is_input else str(path)
    most = 4 * MAX_VALUES * MAX_LENGTH
    with reading(name), nullcontext(sys.stdin.buffer) if is_input else path.open("rb") as file:
        if len(data := file.read(most + 1)) > most:
            raise InputError(f"{name} is over {most:,} bytes long. Split it.")
        text = data.decode("utf-8-sig")
    if "\0" in text:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    return _checked(_lines(name, text), name)


def given_values(texts: Iterable[str]) -> list[Value]:
    items = ((f"values[{n}]", str(text).strip()) for n, text in enumerate(texts))
    return _checked(items, "values")


def _lines(name: str, text: str) -> Iterator[tuple[str, str]]:
    """Give each value, after the words that name its line."""
    is_first = True
    for number, line in enumerate(text.splitlines(), 1):
        place = f"{name}, line {number}"
        if len(line) > 4 * MAX_LENGTH:
            raise InputError(f"{place}: It is over {MAX_LENGTH:,} characters long.")
        cell = _PADDING.sub("", _INVISIBLE.sub("", line))
        if not cell or _REMARK.fullmatch(cell):
            continue
        if quoted := _QUOTED.fullmatch(cell):
            cell = "".join(quoted.groups("")).replace('""', '"').strip()
        elif _CELLS.search(cell) and not (_THOUSANDS.fullmatch(cell) or _ROUNDED.fullmatch(cell)):
            raise InputError(
                f"{place}: It seems to have several cells. Put each value on a line of its own, "
                "and double quotes around one that holds a comma, semicolon, bar or tab."
            )
        elif _MORE_THAN_A_VALUE.search(cell):
            raise InputError(
                f"{place}: It seems to have a label, a name or markup beside the value. Leave one "
                "value on the line, or put double quotes around it to search for all of it."
            )
        if _ROUNDED.fullmatch(cell):
            raise InputError(
                f"{place}: A spreadsheet has rounded this number. Format its cell as text, and "
                "enter it again."
            )
        if is_first and _HEADING.fullmatch(cell):
            log.info("%s is taken for a heading, and is not searched for.", place)
        elif cell:
            yield place, cell.removeprefix("'")
        is_first = is_first and not cell


def _checked(items: Iterable[tuple[str, str]], name: str) -> list[Value]:
    values: dict[str, Value] = {}
    for place, text in items:
        if len(text) > MAX_LENGTH:
            raise InputError(f"{place}: It is over {MAX_LENGTH:,} characters long.")
        value = Value(f"value {len(values) + 1}", text.encode(errors="replace").decode())
        # A character of Chinese or Japanese says as much as three letters.
        size = sum(3 if each >= "\u2e80" else 1 for each in value.key)
        if size < (FEWEST_DIGITS if value.key.isdigit() else FEWEST_LETTERS):
            raise InputError(
                f"{place}: It is so short that it would match by chance. A value needs "
                f"{FEWEST_LETTERS} letters and digits, or {FEWEST_DIGITS} if all are digits."
            )
        values.setdefault(text, value)
        if len(values) > MAX_VALUES:
            raise InputError(f"{name} has over {MAX_VALUES:,} values. Split it.")
    if not values:
        raise InputError(f"{name} is empty. Give one value a line.")
    return list(values.values())


def _as_numbers(text: str) -> list[str]:
    """Return a number's digits, also without leading zeros, and without its dialling code."""
    if not _NUMBER.fullmatch(text):
        return []
    digits = letters(text)
    found = [digits, digits.lstrip("0"), letters(re.sub(r"[.,]00?\Z", "", text))]
    if re.match(r"\(?(?:\+|00)", text) or re.fullmatch(r"1[ (.-]\D*\d{3}\D+\d{3}\D\d{4}", text):
        import phonenumbers

        with suppress(phonenumbers.NumberParseException):
            number = phonenumbers.parse("+" + text.lstrip("(+0"))
            national = phonenumbers.national_significant_number(number)
            dialled = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL)
            found += [national, dialled, letters(dialled), f"{number.country_code}{national}"]
    return [each for each in found if len(letters(each)) >= FEWEST_DIGITS]
