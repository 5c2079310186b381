"""The model profiles in server/profiles."""

import re

import msgspec

from adb.common.folders import published
from adb.errors import InputError

DEFAULT_PROFILE = "qwen"
# The image's entry point splits and expands its arguments again, so these must be plain words.
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_REVISION = re.compile(r"\w[\w./-]*", re.ASCII)


class Profile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    model: str
    revision: str | None = None
    dtype: str | None = None
    context_tokens: int | None = None
    # vLLM's name for the way in which the model writes a tool call.
    tool_call_parser: str | None = None


def load_profiles() -> dict[str, Profile]:
    files = sorted((published("server") / "profiles").glob("*.toml"))
    return {file.stem: msgspec.toml.decode(file.read_bytes(), type=Profile) for file in files}


def find_profile(name: str, revision: str | None = None) -> Profile:
    """A profile by its name or its model's, or else any hub model with TGI's own defaults."""
    profiles = load_profiles()
    known = {
        spelling.lower(): profile
        for key, profile in profiles.items()
        for spelling in (key, profile.model, profile.model.partition("/")[2])
    }
    if name.lower() not in known and not _HUB_ID.fullmatch(name):
        raise InputError(
            f"Unknown model {name!r}. Give a profile ({', '.join(profiles)}), embedded, a hub id "
            "such as OWNER/NAME, or a GGUF file."
        )
    if revision and not _REVISION.fullmatch(revision):
        raise InputError(f"{revision!r} is no commit, tag or branch.")
    profile = known.get(name.lower(), Profile(name))
    return msgspec.structs.replace(profile, revision=revision or profile.revision)
