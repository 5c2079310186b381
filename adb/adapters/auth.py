"""The headers that a memory service is sent, from the environment."""

import os
import re

from adb.errors import InputError

TOKEN_VARIABLE = "ADB_MEMORY_TOKEN"
HEADERS_VARIABLE = "ADB_MEMORY_HEADERS"

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+) *: *([ -~]+)", re.ASCII)


def auth_headers() -> dict[str, str]:
    lines = os.environ.get(HEADERS_VARIABLE, "").splitlines()
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        lines.append(f"Authorization: Bearer {token}")
    matches = [_HEADER.fullmatch(line.strip()) for line in lines if line.strip()]
    if not all(matches):
        raise InputError(
            f'{HEADERS_VARIABLE} must have one "Name: value" on each line, and both it and '
            f"{TOKEN_VARIABLE} must be plain ASCII."
        )
    return {match[1]: match[2] for match in matches if match}
