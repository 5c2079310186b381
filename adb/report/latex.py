"""A table as a LaTeX float, ready for `\\input`. It needs no package."""

import re
from collections.abc import Iterator, Sequence

from adb.report.terminal import printable
from adb.schemas.base import digest

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # They would join a \\ before them.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "Δ": r"$\Delta$",
        "−": "$-$",
        "→": r"$\to$",
        "–": "--",
        "\n": " ",
    }
)

_MINUS = re.compile(r"(?<![\w.-])-(?=\d)")
_LIGATURE = re.compile(r"-(?=-)|[!?](?=`)")
_NUMERIC = re.compile(r"[+<-]?[\d.]+(?:$|[/%e,]| to | \()")
_RUN = re.compile(r"(?:^|, )run ([0-9a-f]{12})$")
# A float can't be broken across pages.
_MOST_ROWS = 40


def text(plain: str) -> str:
    apart = _LIGATURE.sub("\\g<0>\0", _MINUS.sub("−", printable(plain)))
    return apart.translate(_ESCAPES).replace("\0", "{}")


def table(
    columns: Sequence[str],
    rows: Sequence[Sequence[str]],
    heading: Sequence[str],
    notes: Sequence[str],
) -> str:
    """The heading makes the caption and the label, which stays the same from run to run."""
    runs = [found[1] for line in heading if (found := _RUN.search(line))]
    said = [line for each in heading if (line := _RUN.sub("", each))] or [", ".join(columns)]
    caption = text(". ".join(said)[:2000])
    words = re.findall("[a-z0-9]+", said[0].lower())[:6]
    label = "-".join([*words, digest([said, columns])[:4]])
    sides = "".join(_side([row[n] for row in rows]) for n in range(len(columns))) or "l"
    lines = [f"% Run {run}" for run in runs]
    for start in range(0, len(rows) or 1, _MOST_ROWS):
        lines += [r"\begin{table}[htbp]", r"\centering"]
        if start:
            lines.append(rf"\caption{{Table~\ref{{tab:{label}}}, continued.}}")
        else:
            lines += [rf"\caption{{{caption}.}}", rf"\label{{tab:{label}}}"]
        lines += [r"\scriptsize", r"\setlength{\tabcolsep}{3pt}"]
        lines += _tabular(sides, columns, rows[start : start + _MOST_ROWS])
        if notes and start + _MOST_ROWS >= len(rows):
            lines.append(rf"\par\smallskip\parbox{{\linewidth}}{{{text(' '.join(notes))}}}")
        lines.append(r"\end{table}")
    return "".join(f"{line}\n" for line in lines)


def _side(cells: Sequence[str]) -> str:
    filled = [cell for cell in cells if cell not in ("", "–")]
    return "r" if filled and all(map(_NUMERIC.match, filled)) else "l"


def _tabular(sides: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    header, *body = (" & ".join(map(text, row)) + r" \\" for row in [columns, *rows])
    yield from (rf"\begin{{tabular}}{{{sides}}}", r"\hline", header, r"\hline")
    yield from (*body, r"\hline", r"\end{tabular}")
