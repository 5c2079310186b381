"""Find, fetch or convert the GGUF file that a model name stands for."""

import hashlib
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
from filelock import FileLock

from adb.common.folders import cache_dir
from adb.errors import InputError, ServerError
from adb.inference.embedded.models import ALIASES, DEFAULT, Model

if TYPE_CHECKING:
    from huggingface_hub import HfApi

log = logging.getLogger(__name__)

DEFAULT_MODEL, DEFAULT_REVISION = DEFAULT.repository, DEFAULT.revision

_HUB_FILE = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+)[/:](?P<file>.+\.gguf)", re.IGNORECASE)
_HUB_QUANT = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+):(?P<quant>\w+)")


@attrs.frozen
class Weights:
    path: Path
    model: str
    revision: str
    context_tokens: int = DEFAULT.context_tokens


def names_embedded(model: str) -> bool:
    """Whether only the embedded engine could serve this name."""
    name = model.lower()
    return name in ALIASES or name.endswith(".gguf") or bool(_HUB_QUANT.fullmatch(name))


def find_weights(model: str | None) -> Weights:
    model = DEFAULT_MODEL if model is None else model
    for alias, own in ALIASES.items():
        if model.lower() in (alias, own.repository.lower()):
            return Weights(_converted(own), own.repository, own.revision, own.context_tokens)
    if (path := Path(model).expanduser()).is_file():
        return _identified(path, path.name)
    if hub := _HUB_FILE.fullmatch(model) or _HUB_QUANT.fullmatch(model):
        repo = hub["repo"]
        file = hub.groupdict().get("file") or _file_with_quant(repo, hub["quant"])
        return _identified(download(repo, file), f"{repo}/{file}")
    if names_embedded(model):
        raise InputError(f"There is no file {model}.")
    raise InputError(
        f"The embedded engine can't run {model!r}: it takes smollm3, a GGUF file, "
        f'OWNER/REPO/FILE.gguf or OWNER/REPO:QUANT. Start the model with "adb serve {model}", or '
        "name its --server."
    )


def _identified(path: Path, model: str) -> Weights:
    """A GGUF file's revision is its digest, so that two files of one name are never confused."""
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise InputError(f"{path} is not a GGUF file.")
        file.seek(0)
        return Weights(path, model, f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}")


def _converted(model: Model) -> Path:
    repository, revision = model.repository, model.revision
    path = cache_dir() / f"{Path(repository).name}-{revision[:12]}-{model.quantisation}.gguf"
    if path.is_file():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.is_file():
            from adb.inference.embedded.convert import convert

            log.info(
                "Fetching %s (%s) and converting it. This happens once.", repository, model.download
            )
            files = {name: download(repository, name, revision) for name in model.files}
            convert(files, model, partial := path.with_suffix(".partial"))
            partial.replace(path)
    return path


def download(repo: str, file: str, revision: str | None = None) -> Path:
    with _hub(f"{repo}/{file}") as hub:
        return Path(hub.hf_hub_download(repo, file, revision=revision))


def _file_with_quant(repo: str, quant: str) -> str:
    with _hub(repo) as hub:
        files = [file for file in hub.list_repo_files(repo) if file.lower().endswith(".gguf")]
    ending = re.compile(rf"(^|[-./]){quant}\.gguf$", re.IGNORECASE)
    matches = list(filter(ending.search, files))
    if len(matches) != 1:
        raise InputError(
            f"{repo} has {len(matches)} GGUF files for {quant}. Name one as {repo}/FILE, from: "
            f"{', '.join(matches or files) or 'none'}."
        )
    return matches[0]


@contextmanager
def _hub(what: str) -> Iterator["HfApi"]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # It is read on import.
    from huggingface_hub import HfApi

    try:
        yield HfApi()
    except Exception as error:  # The hub's errors and its HTTP library's share no other base.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise ServerError(
            f"Can't fetch {what} from Hugging Face: {reason}. Check the name, the network and "
            "HF_TOKEN, or give --model the path of a GGUF file."
        ) from error
