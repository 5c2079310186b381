"""Keeping a user's passwords out of what is stored and printed."""

import re
from collections.abc import Iterable

_PIECE = 6


def without_passwords(text: str, passwords: Iterable[str]) -> str:
    """Pieces go too, since an excerpt or a long error may be cut in the middle of one."""
    pieces = {
        each[start : start + _PIECE]
        for each in filter(None, passwords)
        for start in range(max(len(each) - _PIECE, 0) + 1)
    }
    if not (found := sorted((each for each in pieces if each in text), key=len, reverse=True)):
        return text
    kept, done = [], 0
    for match in re.finditer(f"(?=({'|'.join(map(re.escape, found))}))", text):
        if match.start() >= done:
            kept += [text[done : match.start()], "[password]"]
        done = max(done, match.end(1))
    return "".join([*kept, text[done:]])
