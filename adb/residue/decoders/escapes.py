"""Text that is stored as other text: escaped, in wide characters, or cut into JSON strings."""

import binascii
import codecs
import html
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import zip_longest
from urllib.parse import unquote_to_bytes

from adb.residue.decoders.blobs import CONTROLS, Part, classes
from adb.schemas.residue import Form

NAME = "unescaped"
# Wide text is known by its ASCII. A target that has too little of that is sought in these.
ENCODINGS: dict[str, Form] = {
    "utf-16-le": "utf-16",
    "utf-16-be": "utf-16",
    "utf-32-le": "utf-32",
    "utf-32-be": "utf-32",
    "cp1252": "text",
}

# All kinds in one pass, since to try them in every order would multiply the work.
# Of quoted-printable only what is unmistakable is read: `pin=41` is no escape.
_ESCAPES = {
    b"\\": rb"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}"
    rb"""|x[0-9a-fA-F]{2}|[0-3][0-7]{2}|[bfnrt"'\\/])""",
    b"%": rb"%[0-9a-fA-F]{2}",
    b"&": rb"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});",
    b"=": rb"=(?:[C-F][0-9A-F](?:(?:=\r?\n)?=[89AB][0-9A-F]){1,3}|3D|20(?=\r?\n)|\r?\n)",
}
_ESCAPE = b"|".join(_ESCAPES.values())
_TEXT_CLASSES = classes(c=CONTROLS)
_WIDE_CLASSES = classes(a=bytes(range(32, 127)), z=b"\0")
# Three ASCII characters, in either byte order.
_WIDE: tuple[tuple[Form, int, bytes], ...] = (("utf-16", 2, b"azaza"), ("utf-32", 4, b"azzzazzza"))
# Characters on each side of those, for the letters of other scripts.
_MARGIN = 64

_compiled = cache(re.compile)


def unescape(data: bytes) -> bytes:
    """One level of backslash, percent, HTML and quoted-printable escapes."""
    return re.sub(_ESCAPE, lambda found: _meant(found[0]), data)


def has_escape(data: bytes) -> bool:
    return any(sign in data and _compiled(each).search(data) for sign, each in _ESCAPES.items())


def unescaped_stretches(data: bytes) -> bytes:
    """Only the stretches of text that hold an escape, so that a binary file isn't copied."""
    if not has_escape(data):
        return b""
    mask, stretches, end = data.translate(_TEXT_CLASSES) + b"c", [], 0
    while found := _compiled(_ESCAPE).search(data, end):
        start, end = mask.rfind(b"c", 0, found.start()) + 1, mask.find(b"c", found.end())
        if (plain := unescape(data[start:end])) != data[start:end]:
            stretches.append(plain)
    return b"\0".join(stretches)


@lru_cache(4096)
def _meant(escape: bytes) -> bytes:
    try:
        match escape[:1], escape[1:2]:
            case b"%", _:
                return unquote_to_bytes(escape)
            case b"&", _:
                return html.unescape(escape.decode()).encode()
            case b"=", _:
                return binascii.a2b_qp(escape)
            case _, b"/":
                return b"/"
            case _, b"u" | b"U":
                halves = codecs.decode(escape, "unicode_escape").encode("utf-16", "surrogatepass")
                return halves.decode("utf-16").encode()
            case _:  # A byte, as in Python's repr of bytes.
                return codecs.decode(escape, "unicode_escape").encode("latin-1")
    except UnicodeError:
        return escape


def wide(data: bytes) -> Iterator[Part]:
    """UTF-16 and UTF-32. In ASCII, one byte order reads as the other does a few bytes on."""
    if b"\0" not in data:
        return
    mask = data.translate(_WIDE_CLASSES)
    for form, width, pattern in _WIDE:
        texts: dict[str, None] = {}
        for start, end in _stretches(mask, pattern, width):
            little, big = data[start:end], data[max(start - width + 1, (start + 1) % width) : end]
            texts[little.decode(f"{form}-le", "replace")] = None
            texts[big.decode(f"{form}-be", "replace")] = None
        if texts:
            yield Part("", "\x01".join(texts).replace("\0", "\x01").encode(), "bytes", form=form)


def _stretches(mask: bytes, pattern: bytes, width: int) -> Iterator[tuple[int, int]]:
    margin, first = _MARGIN * width, mask.find(pattern)
    while first >= 0:
        last = following = first
        while following >= 0 and following - last <= margin and (following - first) % width == 0:
            last, following = following, mask.find(pattern, following + 1)
        yield max(first - margin, first % width), last + margin + width
        first = following


def json_strings(data: bytes) -> Iterator[Part]:
    """The strings of JSON end to end: all of them, and those of each key."""
    if not data[:64].lstrip().startswith((b"[", b"{")) or data.count(b'"') < 4:
        return
    every: list[bytes] = []
    by_key: dict[bytes, list[bytes]] = defaultdict(list)
    key = b""
    # With its escapes spelt otherwise, every quote starts or ends a string.
    pieces = data.replace(b"\\\\", rb"\x5c").replace(rb"\"", rb"\x22").split(b'"')
    for string, after in zip_longest(pieces[1::2], pieces[2::2], fillvalue=b""):
        if after.lstrip()[:1] == b":":
            key = string
        else:
            every.append(string)
            by_key[key].append(string)
    groups = dict.fromkeys(b"".join(each) for each in (every, *by_key.values()) if each[1:])
    if groups:
        plain = unescape(data)
        joined = unescape(b"\0".join(groups))
        yield Part("strings joined", joined, "joined", repeats=(frozenset([data, plain]),))
