"""Consoles that print text as text."""

import re
import sys

from rich.console import Console, RenderableType

# Control characters but tab and newline, direction overrides, and what UTF-8 can't encode.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NEVER_WRAP = 1_000_000


def printable(text: str) -> str:
    """Spell out whatever a terminal would act on. The spelling is also valid inside JSON."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def console(*, stderr: bool = False, width: int | None = None) -> Console:
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def render(renderable: RenderableType, piped_width: int = _NEVER_WRAP) -> str:
    """Lay something out for standard output."""
    screen = console(width=None if sys.stdout.isatty() else piped_width)
    with screen.capture() as capture:
        screen.print(renderable)
    return "".join(f"{line.rstrip()}\n" for line in capture.get().splitlines())
