"""The terms of SQLite's full-text indexes.

A deleted row's terms stay in the index's leaves, where no query shows them. Each is stored as
what it adds to the one before, so a search of the bytes doesn't find them either.
"""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

from adb.residue.decoders.blobs import Part

# Each module's own tokenizers. A leaf doesn't say which one made it.
TOKENIZERS: tuple[str, ...] = (
    "fts5(t, tokenize = 'unicode61')",
    "fts5(t, tokenize = 'unicode61 remove_diacritics 0')",
    "fts5(t, tokenize = 'porter')",
    "fts5(t, tokenize = 'ascii')",
    "fts5(t, tokenize = 'trigram')",
    "fts4(t, tokenize=porter)",
)
# PostgreSQL's `english` configuration: Snowball's stems of all words but these.
ENGLISH = "english"
_STOP_WORD = re.compile(
    """i|me|my|myself|we|our|ours|ourselves|you|your|yours|yourself|yourselves|he|him|his|himself
    |she|her|hers|herself|it|its|itself|they|them|their|theirs|themselves|what|which|who|whom|this
    |that|these|those|am|is|are|was|were|be|been|being|have|has|had|having|do|does|did|doing|a|an
    |the|and|but|if|or|because|as|until|while|of|at|by|for|with|about|against|between|into|through
    |during|before|after|above|below|to|from|up|down|in|out|on|off|over|under|again|further|then
    |once|here|there|when|where|why|how|all|any|both|each|few|more|most|other|some|such|no|nor|not
    |only|own|same|so|than|too|very|s|t|can|will|just|don|should|now""",
    re.VERBOSE,
)
# The columns that hold an index's leaves, with the endings of their tables' names.
_LEAF_COLUMNS = {"block": ("_data", "_segments"), "root": ("_segdir",)}
# An FTS5 leaf that starts with a term: no rowid, the footer's offset, a length and the index's 0.
_FTS5_LEAF = re.compile(rb"0(?<=\0\0..[\x02-\x7f]0)", re.DOTALL)
# The bits of an FTS5 block's id that are set in what is no leaf, and the ids of its own records.
_NO_LEAF, _RECORDS = 0x3F << 31, 10
# No index keeps longer words whole, and a limit keeps the total linear.
_LONGEST_TERM = 256


def is_index(table: str, column: str) -> bool:
    return table.endswith(_LEAF_COLUMNS.get(column, ()))


def part(name: str, terms: Iterable[bytes]) -> Part:
    return Part(name, b"\0".join(sorted(terms)), "searched", form="terms")


def leaf_terms(table: str, key: object, block: bytes) -> Iterator[bytes]:
    with suppress(IndexError):
        if not table.endswith("_data"):
            yield from _fts3(block)
        elif isinstance(key, int) and key > _RECORDS and not key & _NO_LEAF:
            yield from _fts5(block, 0)


def stray_terms(data: bytes) -> Iterator[bytes]:
    """Of FTS5 leaves that a merge has dropped, in a free page or a log."""
    for found in _FTS5_LEAF.finditer(data):
        start = found.end() - 6
        footer = start + int.from_bytes(data[start + 2 : start + 4])
        if data[footer : footer + 1] == b"\4":
            with suppress(IndexError):
                yield from _fts5(data, start)


def tokens(tokenizer: str, texts: Iterable[str]) -> list[set[bytes]]:
    """Return the terms that a tokenizer makes of each text."""
    texts = list(texts)
    if tokenizer == ENGLISH:
        return list(map(_stems, texts))
    found: list[set[bytes]] = [set() for _ in texts]
    # A build may lack a module or a tokenizer.
    with closing(sqlite3.connect(":memory:")) as db, suppress(sqlite3.OperationalError):
        db.text_factory = bytes
        if tokenizer.startswith("fts5"):
            db.execute(f"CREATE VIRTUAL TABLE i USING {tokenizer}")
            db.execute("CREATE VIRTUAL TABLE v USING fts5vocab(i, instance)")
            db.executemany("INSERT INTO i (rowid, t) VALUES (?, ?)", enumerate(texts))
            for term, number in db.execute("SELECT term, doc FROM v"):
                found[number].add(term)
        else:
            db.execute("CREATE VIRTUAL TABLE v USING fts3tokenize(porter)")
            for terms, text in zip(found, texts, strict=True):
                terms.update(
                    t for (t,) in db.execute("SELECT token FROM v WHERE input = ?", [text])
                )
    return found


def accounts_for(rows: Iterable[bytes], tokenizer: str, terms: set[bytes]) -> bool:
    """Whether these rows would put all of these terms into an index."""
    text = b"\n".join(rows).replace(b"\0", b"\n").decode(errors="replace")
    if "trigram" in tokenizer:  # The same, and far faster.
        lower = text.lower().encode()
        return all(term in lower for term in terms)
    return terms <= tokens(tokenizer, [text])[0]


def _stems(text: str) -> set[bytes]:
    import snowballstemmer

    words = {word for word in re.findall(r"\w+", text.lower()) if not _STOP_WORD.fullmatch(word)}
    return {stem.encode() for stem in snowballstemmer.stemmer(ENGLISH).stemWords(words)}


def _fts5(data: bytes, start: int) -> Iterator[bytes]:
    """The footer lists where each term is. A term starts with the number of its index."""
    footer = start + int.from_bytes(data[start + 2 : start + 4])
    entry, offset, term = footer, start, b""
    while entry < len(data):
        step, entry = _varint(data, entry)
        if not step or (offset := offset + step) >= footer:
            return
        shared, at = _varint(data, offset) if term else (0, offset)
        added, at = _varint(data, at)
        if shared > _LONGEST_TERM or at + added > footer:
            return
        term = term[:shared] + data[at : at + min(added, _LONGEST_TERM)]
        if term.startswith(b"0"):
            yield term[1:]


def _fts3(block: bytes) -> Iterator[bytes]:
    """A leaf starts with its height, 0, which also reads as what its first term shares."""
    at, term = 0, b""
    while block[0] == 0 and at < len(block):
        shared, at = _varint(block, at, little=True)
        added, at = _varint(block, at, little=True)
        term = (term[:shared] + block[at : at + added])[:_LONGEST_TERM]
        yield term
        size, at = _varint(block, at + added, little=True)
        at += size


def _varint(data: bytes, at: int, little: bool = False) -> tuple[int, int]:
    """A number, and the offset after it. FTS3 puts the low bits first."""
    value = 0
    for count in range(9):
        byte = data[at + count]
        value = value | (byte & 0x7F) << 7 * count if little else value << 7 | byte & 0x7F
        if byte < 0x80:
            break
    return value, at + count + 1
