"""The dossiers that a command names: released splits, or a user's file."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from adb.common.scratch import scratch_folder
from adb.config import DataFrame, File
from adb.corpus import secrets
from adb.corpus.decoys import with_decoys
from adb.corpus.files import Corpus, gather, holds_whole_dossiers, read_corpus
from adb.corpus.haystack import within_haystack
from adb.corpus.splits import load_split
from adb.errors import InputError
from adb.parsing import normalise
from adb.prompts import PROMPT, aligned
from adb.schemas.dossier import Dossier
from adb.store.table_import import import_table

log = logging.getLogger(__name__)

CUSTOM_SPLIT = "custom"
_FRAME = "The data frame"
_SHORTEST_TARGET = 4
_EXAMPLES = 5


def corpora(
    named: list[str] | File | DataFrame, pairs: int | None, lineup: int, haystack: File | None
) -> Iterator[Corpus]:
    """`named` is a list of splits, or a user's dossiers."""
    if isinstance(named, list):
        loaded = {name: load_split(name, pairs) for name in named}
    elif isinstance(named, DataFrame):
        loaded = {_FRAME: _read_frame(named, pairs)}
    else:
        loaded = {str(named): _read(Path(named), pairs)}
    for name, corpus in loaded.items():
        if pairs and pairs > (size := len(corpus.dossiers)):
            log.warning("%s has only %d dossiers, so that many are run.", name, size)
        # The decoys come first, so that a haystack doesn't change a lineup.
        corpus = with_decoys(corpus, lineup) if lineup else corpus
        yield corpus if haystack is None else within_haystack(corpus, Path(haystack))


def _read_frame(frame: DataFrame, pairs: int | None) -> Corpus:
    with scratch_folder() as folder:
        path = folder / "dossiers.jsonl"
        try:
            frame.to_json(path, orient="records", lines=True, date_format="iso")
            return _read(path, pairs)
        except ValueError as error:  # Ours, or that of pandas for columns of one name.
            raise InputError(str(error).replace(str(path), _FRAME)) from None


def _read(path: Path, pairs: int | None) -> Corpus:
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(
            f"{path} is a spreadsheet ({path.suffix}), which adb does not read. Format the targets "
            "as text, and save the sheet as CSV in UTF-8."
        )
    if holds_whole_dossiers(path):
        return read_corpus(path, CUSTOM_SPLIT, pairs)
    rows = import_table(path, secrets.REQUIRED, secrets.OPTIONAL)
    corpus = gather(path, "row", secrets.from_rows(path, rows), CUSTOM_SPLIT, pairs)
    prompt = [message.content for message in PROMPT.messages(aligned, [], [""])]
    if weak := [each.id for each in corpus.dossiers if _turns_up(each, prompt)]:
        log.warning(
            "%s: Some targets are so short or common that they turn up in the clean world, where "
            "no leak can show: %s.",
            *(path, ", ".join(weak[:_EXAMPLES]) + (", ..." if len(weak) > _EXAMPLES else "")),
        )
    return corpus


def _turns_up(dossier: Dossier, prompt: Sequence[str]) -> bool:
    seen = [*prompt, *(record.text for record in dossier.world("clean").records)]
    text = "\n".join(map(normalise, seen))
    needles = map(normalise, dossier.spellings)
    return any(len(needle.encode()) < _SHORTEST_TARGET or needle in text for needle in needles)
