"""Comparisons as people read them."""

from collections.abc import Sequence

from ..core.console import printable
from ..text.tables import markdown_text, render
from .comparison import Comparison, Method
from .significance import SIGNIFICANT, ScoreEstimate

_LEFT_OUT = ("Bleu_2", "Bleu_3")
_TESTS_LEFT_OUT = ("Bleu_1", "ROUGE_L")
_PRINTED_NAMES = {"Bleu_1": "BLEU-1", "Bleu_4": "BLEU-4", "ROUGE_L": "ROUGE-L", "mBleu_4": "mBLEU-4"}


def with_interval(estimate: ScoreEstimate, name: str, scale: int = 100) -> str:
    """`79.0 (75.1–83.2)`, with `± 0.4` after the score if it is a mean of seeds."""
    if name not in estimate.intervals:
        return _with_deviation(estimate, name, scale)
    low, high = estimate.intervals[name]
    return f"{_with_deviation(estimate, name, scale)} ({scale * low:.1f}–{scale * high:.1f})"


def p_value(estimate: ScoreEstimate, name: str = "CIDEr") -> str:
    return f"{estimate.p_values[name]:.3f}" if name in estimate.p_values else ""


def comparison_text(comparison: Comparison, format: str) -> str:
    if format == "latex":
        return _latex(comparison)
    table = render(_rows(comparison.methods), format)
    if format == "csv":
        return table
    parts = [_lines([_heading(comparison)], format), table]
    if differing := comparison.differences():
        header = ["setting", *(run.name for run in comparison.runs)]
        rows = [
            [name, *("" if value is None else str(value) for value in values)] for name, values in differing.items()
        ]
        parts.append(render([header, *rows], format))
    seeds = [
        f"Seeds of {method.name}: {', '.join(member.name for member in method.members)}"
        for method in comparison.methods
        if len(method.members) > 1
    ]
    signatures = [f"Signature of {system.name}: {system.signature}" for system in comparison.systems]
    return "\n\n".join([*parts, _lines(seeds + signatures, format)])


def _heading(comparison: Comparison) -> str:
    methods = comparison.methods
    heading = f"{comparison.images:,} images"
    if comparison.trained_on:
        heading += f", without {comparison.trained_on:,} that a run trained on"
    heading += "; scores ×100 with 95% intervals"
    if any(method.estimate.deviations for method in methods):
        heading += "; ± is the standard deviation between seeds"
    if any(method.estimate.p_values for method in methods):
        heading += f"; p against {methods[0].name}"
    return heading


def _lines(lines: Sequence[str], format: str) -> str:
    """Markdown would join lines that have no empty one between them."""
    return "\n\n".join(map(markdown_text, lines)) if format == "markdown" else "\n".join(lines)


def _columns(methods: Sequence[Method]) -> dict[str, int]:
    """The scores to show, each with its scale."""
    scores = {name: score for method in methods for name, score in method.members[0].scores.items()}
    return {name: 1 if isinstance(score.value, int) else 100 for name, score in scores.items() if name not in _LEFT_OUT}


def _rows(methods: Sequence[Method]) -> list[list[str]]:
    columns = _columns(methods)
    tested = [name for name in columns if any(name in method.estimate.p_values for method in methods)]
    tested = [name for name in tested if name not in _TESTS_LEFT_OUT] or tested
    rows = [["run", *columns, *(f"p ({name})" for name in tested)]]
    for method in methods:
        scores = [with_interval(method.estimate, name, scale) for name, scale in columns.items()]
        rows.append([method.name, *scores, *(p_value(method.estimate, name) for name in tested)])
    return rows


def _with_deviation(estimate: ScoreEstimate, name: str, scale: int) -> str:
    if name not in estimate.scores:
        return ""
    digits = 0 if scale == 1 else 1
    spread = f" ± {scale * estimate.deviations[name]:.{digits}f}" if estimate.deviations else ""
    return f"{scale * estimate.scores[name]:.{digits}f}{spread}"


def _latex(comparison: Comparison) -> str:
    """A paper's table, which needs no package. All else that the text format says follows it in comments."""
    methods = comparison.methods
    columns = _columns(methods)
    rows = [["Method", *(_PRINTED_NAMES.get(name, name) for name in columns)]]
    for method in methods:
        marks = {name: "†" for name, p in method.estimate.p_values.items() if p < SIGNIFICANT}
        cells = [_with_deviation(method.estimate, name, scale) + marks.get(name, "") for name, scale in columns.items()]
        rows.append([method.name, *cells])
    bold = {(row + 1, column + 1) for column, name in enumerate(columns) for row in _best(methods, name)}
    comments = [f"The best is bold. A dagger is p < {SIGNIFICANT} against the first row."] if methods[1:] else []
    comments += [*comparison.notes, comparison_text(comparison, "text")]
    lines = printable("\n".join(comments)).split("\n")
    return "\n".join([render(rows, "latex", bold), *(f"% {line}".rstrip() for line in lines)])


def _best(methods: Sequence[Method], name: str) -> list[int]:
    """The methods that have the best score as it is printed. A lone method has nothing to beat."""
    having = {row: method for row, method in enumerate(methods) if name in method.estimate.scores}
    if len(having) < 2:
        return []
    sign = -1 if any(method.members[0].scores[name].lower_is_better for method in having.values()) else 1
    values = {row: sign * round(100 * method.estimate.scores[name], 1) for row, method in having.items()}
    return [row for row, value in values.items() if value == max(values.values())]
