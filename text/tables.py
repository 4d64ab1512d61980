"""Tables of text, for the terminal, Markdown, CSV and LaTeX."""

import csv
import io
import re
from collections.abc import Collection, Sequence

from ..core.console import printable
from ..core.errors import require_choice

FORMATS = ("text", "markdown", "csv", "latex")

_SIGNS = {"|": r"\textbar{}", "±": r"$\pm$", "×": r"$\times$", "†": r"$^\dagger$", "–": "--"}
# At the start of a row, LaTeX would take a bracket or a star for part of the line break before it.
_ROW_STARTS = {"[": "{[}", "*": "{*}"}
_MARKDOWN = re.compile(r"[\\`*\[<|~$&]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is no markup


def spreadsheet_text(text: str) -> str:
    """Keeps a spreadsheet from running text as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def markdown_text(text: str) -> str:
    """One line that Markdown shows as it is written."""
    return _MARKDOWN.sub(r"\\\g<0>", printable(text).replace("\n", " "))


def render(rows: Sequence[Sequence[str]], format: str = "text", bold: Collection[tuple[int, int]] = ()) -> str:
    """The first row is the header. LaTeX sets the cells at `bold`, each a row and a column, in bold."""
    import tabulate

    require_choice("--format", format, FORMATS)
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
    if format == "csv":
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([map(spreadsheet_text, row) for row in cells])
        return text.getvalue().rstrip("\n")
    if format == "markdown":
        cells = [list(map(markdown_text, row)) for row in cells]
        return tabulate.tabulate(cells, "firstrow", "github", disable_numparse=True, stralign=None)
    if format == "latex":
        escapes = str.maketrans(tabulate.LATEX_ESCAPE_RULES | _SIGNS | _ROW_STARTS)
        cells = [[cell.translate(escapes) for cell in row] for row in cells]
        for row, column in bold:
            cells[row][column] = rf"\textbf{{{cells[row][column]}}}"
        columns = ["left"] + ["right"] * (len(cells[0]) - 1)
        return tabulate.tabulate(cells, "firstrow", "latex_raw", disable_numparse=True, colalign=columns)
    return tabulate.tabulate(cells, tablefmt="plain", disable_numparse=True)
