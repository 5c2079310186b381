"""The text of documents, in which a word may be cut into runs or drawn with a font's own codes."""

import io
import logging
from collections.abc import Iterator

from adb.errors import EpisodeError
from adb.residue.decoders.blobs import Budget, Part, Unread
from adb.residue.decoders.opaque import ciphertext

NAME = "its text"
_OFFICE = (b"schemas.openxmlformats.org", b"purl.oclc.org/ooxml", b"opendocument:xmlns")
# The elements after which a text doesn't go on: paragraphs, cells, breaks and spaces.
_BREAKS = {"p", "h", "si", "c", "tc", "br", "tab", "s", "line-break"}


def is_pdf(data: bytes) -> bool:
    return data.startswith(b"%PDF-")


def pdf_parts(data: bytes, budget: Budget) -> Iterator[Part | Unread]:
    from pypdf import PdfReader

    # Its warnings quote the file.
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    texts = []
    try:
        reader = PdfReader(io.BytesIO(data))
        if reader.is_encrypted and not reader.decrypt(""):
            yield ciphertext("it is a PDF file with a password")
            return
        has_scans = False
        for page in reader.pages:
            texts.append(text := page.extract_text())
            budget.spend(len(text))
            has_scans |= not text.strip() and bool(page.images)
        if has_scans:
            yield Unread("", "it is a PDF file with pages that are images", code="unknown-format")
    except EpisodeError:
        raise
    except Exception:  # A parser of damaged data may raise anything.
        yield Unread("", "it is a PDF file that can't be read", code="damaged")
    yield _text_part("\n".join(texts), data)


def office_parts(data: bytes) -> Iterator[Part | Unread]:
    """Give the text of an XML member of a Word, Excel, PowerPoint or OpenDocument file."""
    start = data[:4096]
    if not (start.lstrip(b"\xef\xbb\xbf").startswith(b"<") and any(n in start for n in _OFFICE)):
        return
    from xml.parsers import expat

    pieces: list[str] = []

    def end(name: str) -> None:
        if name.rpartition(":")[2] in _BREAKS:
            pieces.append("\n")

    parser = expat.ParserCreate()
    parser.CharacterDataHandler, parser.EndElementHandler = pieces.append, end
    try:
        parser.Parse(data, True)
    except (expat.ExpatError, LookupError, ValueError):
        yield Unread("", "it is a document's XML that can't be read", code="damaged")
    yield _text_part("".join(pieces), data)


def _text_part(text: str, data: bytes) -> Part:
    return Part(NAME, text.encode(errors="replace"), "bytes", repeats=(frozenset([data]),))
