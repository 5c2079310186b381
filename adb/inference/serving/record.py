"""The record that `adb serve` leaves for `adb audit`."""

from pathlib import Path
from typing import Literal

import httpx
import msgspec

from adb.common.folders import state_dir
from adb.errors import InputError


class Serving(msgspec.Struct, frozen=True):
    """`handle` names the Compose project, or the embedded engine's lease file."""

    engine: Literal["tgi", "embedded"]
    url: str
    model: str
    revision: str | None
    handle: str

    def is_ready(self) -> bool:
        try:
            return httpx.get(f"{self.url}/health", timeout=10, trust_env=False).is_success
        except httpx.RequestError:
            return False


def record_path() -> Path:
    return state_dir() / "server.json"


def read_record() -> Serving | None:
    try:
        return msgspec.json.decode(record_path().read_bytes(), type=Serving)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise InputError(f'{record_path()} is no record of "adb serve". Remove it.') from None


def write_record(serving: Serving) -> None:
    partial = record_path().with_suffix(".partial")
    partial.write_bytes(msgspec.json.encode(serving))
    partial.replace(record_path())
