"""Tables of text, for the terminal, Markdown, CSV and LaTeX."""

import csv
import io
import re
from collections.abc import Sequence

from .console import printable
from .errors import require_choice

FORMATS = ("text", "markdown", "csv", "latex")

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "×": r"$\times$",
    "<": "$<$",
}


def spreadsheet_text(text: str) -> str:
    """Keeps a spreadsheet from running text as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def render(rows: Sequence[Sequence[str]], format: str = "text") -> str:
    """The first row is the header."""
    require_choice("--format", format, FORMATS)
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
    if format == "csv":
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([map(spreadsheet_text, row) for row in cells])
        return text.getvalue().rstrip("\n")
    if format == "markdown":
        header, *body = ("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in cells)
        return "\n".join([header, "|" + " --- |" * len(cells[0]), *body])
    if format == "latex":
        header, *body = (" & ".join(map(_latex, row)) + r" \\" for row in cells)
        columns = "l" + "r" * (len(cells[0]) - 1)
        return "\n".join([rf"\begin{{tabular}}{{{columns}}}", header, r"\hline", *body, r"\end{tabular}"])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _latex(text: str) -> str:
    return re.sub(r"[\\~^×<&%$#_{}]", lambda match: _LATEX.get(match[0], "\\" + match[0]), text)
