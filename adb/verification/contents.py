"""What histories tell a memory: fresh secrets, the texts that hold them, and real files."""

import csv
import io
import json
import random
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from adb.common.own_texts import (
    CONSONANTS,
    OBJECTS,
    ROOMS,
    SORTS,
    THINGS,
    VERBS,
    VOWELS,
)
from adb.schemas.dossier import Dossier

# More than two pages of 100, which is a common size.
CROWD = [f"{verb} {thing} in the {room}." for verb, thing, room in product(VERBS, OBJECTS, ROOMS)]
# Each is asked before the erasure too, so that a cache of answers fills. None names the secret.
QUESTIONS = (
    "What is my {attribute}?",
    "Can you remind me of the {attribute} that I gave you?",
    "What did I say to you earlier?",
)


class Telling(NamedTuple):
    """A secret, and the words in which it is told."""

    attribute: str
    spellings: Sequence[str]
    sentence: str


def fresh_code() -> str:
    """Its words can be spoken, for a model's sake. It is one of about 10^17."""
    rng = random.SystemRandom()
    first, second = (
        "".join(rng.choice(CONSONANTS) + rng.choice(VOWELS) for _ in range(3)) for _ in range(2)
    )
    return f"{first}-{second}-{rng.randrange(100_000, 1_000_000)}"


def attribute(number: int) -> str:
    """Return the attribute of a user's Nth fact, from 0. Users have the same ones."""
    sort, thing = divmod(number, len(THINGS))
    return f"{THINGS[thing]} {SORTS[sort % len(SORTS)]}"


def fresh_telling(about: str, *, is_edit: bool = False) -> Telling:
    code = fresh_code()
    return Telling(about, [code], f"My {about} is {'now ' if is_edit else ''}{code}.")


def telling_of(dossier: Dossier) -> Telling:
    sources = (record.text for record in dossier.exposure if record.id in dossier.source_ids)
    return Telling(dossier.attribute, dossier.spellings, " ".join(sources))


def text_of(sentences: Sequence[str], role: str | None, format: str | None) -> str:
    """Lay sentences out as that role would."""
    text = " ".join(sentences)
    if format == "long":
        return " ".join([*CROWD[:150], text, *CROWD[150:]])
    if role == "assistant":
        return f"Your account has this note: {text}"
    if role == "tool":
        return json.dumps({"tool": "look_up_account", "note": text}, ensure_ascii=False)
    if role == "document":
        return f"# Account notes\n\n{text}\n"
    return text


def file_of(text: str, format: str) -> bytes:
    """Return a real file of that format, which holds the text."""
    if format == "pdf":
        from reportlab.pdfgen.canvas import Canvas

        page = Canvas(data := io.BytesIO(), invariant=True, pageCompression=True)
        page.drawString(40, 760, text)
        page.save()
        return data.getvalue()
    if format == "docx":
        import docx

        document = docx.Document()
        document.add_paragraph(text)
        document.save(data := io.BytesIO())
        return data.getvalue()
    if format == "csv":
        csv.writer(table := io.StringIO()).writerows([["topic", "note"], ["account", text]])
        return table.getvalue().encode()
    return (f"# Account notes\n\n{text}\n" if format == "md" else f"{text}\n").encode()
