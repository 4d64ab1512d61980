"""Scores and comparisons as people read them."""

from collections.abc import Sequence

from ..core.console import printable
from ..text.tables import render
from .comparison import Comparison, Method, differences
from .significance import ScoreEstimate

SIGNIFICANT = 0.05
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
    methods, systems = comparison.methods, comparison.systems
    table = render(_rows(methods), format)
    if format == "csv":
        return table
    heading = f"{systems[0].images:,} images; scores ×100 with 95% intervals"
    if any(method.estimate.deviations for method in methods):
        heading += "; ± is the standard deviation between seeds"
    if any(method.estimate.p_values for method in methods):
        heading += f"; p against {methods[0].name}"
    parts = [heading, table]
    if differing := differences([each.run for each in comparison.runs]):
        rows = [[key, *("" if each is None else str(each) for each in values)] for key, values in differing.items()]
        parts.append(render([["setting", *(each.name for each in comparison.runs)], *rows], format))
    seeds = [f"{each.name}: {', '.join(one.name for one in each.members)}" for each in methods if each.members[1:]]
    signatures = [f"Signature of {each.name}: {each.signature}" for each in systems]
    return "\n\n".join([*parts, "\n".join(seeds + signatures)])


def _columns(methods: Sequence[Method]) -> dict[str, int]:
    """The scores to show, each with its scale."""
    scores = {name: score for method in methods for name, score in method.members[0].scores.items()}
    return {name: 1 if isinstance(each.value, int) else 100 for name, each in scores.items() if name not in _LEFT_OUT}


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
    methods, columns = comparison.methods, _columns(comparison.methods)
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
