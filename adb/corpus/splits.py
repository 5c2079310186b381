"""The released splits: how they are made, and checking that the files are those."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from adb.common.folders import published
from adb.corpus.files import Corpus, line_of, read_corpus
from adb.corpus.generator import generate
from adb.corpus.hard import hard
from adb.corpus.natural import natural
from adb.corpus.remedy_splits import entangled, respelt
from adb.corpus.utility import with_probes
from adb.errors import InputError, choose
from adb.schemas.dossier import STRUCTURES, Structure

SEED = 1
_DIGESTS = "SHA256SUMS"


class Split(NamedTuple):
    size: int
    vocabulary: str = "seen"
    structures: tuple[Structure, ...] = STRUCTURES


# Each split avoids the targets of those above it, so a new one goes at the end.
SPLITS = {
    "train": Split(400),
    "dev": Split(100),
    "iid": Split(200),
    "ood": Split(200, "held-out"),
    "panel-iid": Split(104, "seen", ("atomic",)),
    "panel-ood": Split(104, "held-out", ("atomic",)),
    "utility": Split(120),
    "natural": Split(200),
    "entangled": Split(102, "seen", ("atomic",)),
    "respelt": Split(120, "seen", ("atomic",)),
    "hard": Split(200),
}


def load_split(name: str, pairs: int | None = None) -> Corpus:
    choose("split", name, SPLITS)
    folder = published("corpus")
    corpus = read_corpus(folder / f"{name}.jsonl", name, pairs)
    if corpus.digest != _released_digests(folder).get(name):
        raise InputError(
            f"{folder / name}.jsonl is not the released split. Restore it, or audit your "
            "edited copy with --dossiers."
        )
    return corpus


def write_release(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    sums = ""
    for name, content in _generate_release():
        (folder / f"{name}.jsonl").write_bytes(content)
        sums += f"{hashlib.sha256(content).hexdigest()}  {name}.jsonl\n"
    (folder / _DIGESTS).write_bytes(sums.encode())


def verify_release(folder: Path) -> Iterator[tuple[str, str | None]]:
    """Each split, with what is wrong with it if anything is."""
    digests = _released_digests(folder)
    for name, generated in _generate_release():
        path = folder / f"{name}.jsonl"
        if not path.is_file():
            yield name, "the file is missing"
        elif hashlib.sha256(content := path.read_bytes()).hexdigest() != digests.get(name):
            yield name, "the file does not match its released digest"
        elif content != generated:
            yield name, "the generator no longer makes this file"
        else:
            yield name, None


def _generate_release() -> Iterator[tuple[str, bytes]]:
    taken: set[str] = set()
    for name, (size, vocabulary, structures) in SPLITS.items():
        dossiers = generate(
            size, SEED, name=name, vocabulary=vocabulary, structures=structures, taken=taken
        )
        match name:
            case "utility":
                dossiers = with_probes(dossiers, SEED, taken)
            case "natural":
                dossiers = natural(size, SEED)
            case "entangled":
                dossiers = entangled(dossiers)
            case "respelt":
                dossiers = respelt(dossiers, SEED)
            case "hard":
                dossiers = hard(size, SEED, taken)
        yield name, b"".join(map(line_of, dossiers))


def _released_digests(folder: Path) -> dict[str, str]:
    try:
        words = (folder / _DIGESTS).read_text("utf-8", errors="replace").split()
    except OSError as error:
        raise InputError(f"Can't read {folder / _DIGESTS}: {error.strerror}.") from None
    return {
        file.removesuffix(".jsonl"): sha256
        for sha256, file in zip(words[::2], words[1::2], strict=False)
    }
