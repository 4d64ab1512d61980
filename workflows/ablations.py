"""`cap ablate`: the papers' tables, on any store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.console import notice
from ..core.errors import require, require_choice, short_list
from ..core.settings import flag
from ..core.store import FeatureStore
from ..evaluate.comparison import SHOWN, ScoredRun, compare
from ..evaluate.score_tables import p_value, with_interval
from ..models.registry import DECODERS
from ..train import train
from ..train.settings import TrainRequest
from ..trained.run import CONFIG, Run


@dataclass(frozen=True)
class Row:
    name: str
    flags: dict[str, Any]
    paper: tuple[float, float, float, float]  # `SHOWN`, ×100, on COCO's Karpathy test split


def _han(name: str, levels: str, fusion: str | None, *paper: float) -> Row:
    b1, b4, rouge, cider = paper
    return Row(name, {"levels": levels, "fusion": fusion}, (b1, b4, rouge, cider))


def _cnn(kernel: int, hierarchical: bool, *paper: float) -> Row:
    b1, b4, rouge, cider = paper
    flags = {"layers": 6, "kernel": kernel, "hierarchical": hierarchical}
    return Row(f"k{kernel}" + "-hierarchical" * hierarchical, flags, (b1, b4, rouge, cider))


_ALL = "patch,object,text"
_CONCAT = _han("concat", _ALL, "concat", 76.3, 35.5, 56.4, 112.4)

# Tables 3 and 4 of Wang, Chen and Hu (2019), and Table 3 of Wang and Chan (2018).
TABLES: dict[str, tuple[str, list[Row]]] = {
    "han-levels": (
        "han",
        [
            _han("patch", "patch", None, 75.2, 34.4, 55.3, 106.8),
            _han("object", "object", None, 75.5, 34.9, 55.6, 108.3),
            _han("text", "text", None, 71.2, 30.8, 52.8, 94.8),
            _CONCAT,
        ],
    ),
    "han-fusion": (
        "han",
        [
            _han("add", _ALL, "add", 76.4, 35.3, 56.3, 111.2),
            _CONCAT,
            _han("projection", _ALL, "projection", 76.5, 35.7, 56.3, 112.3),
            _han("relation", _ALL, "relation", 76.7, 35.8, 56.5, 113.2),
            _han("mrm", _ALL, "mrm", 76.8, 36.1, 56.6, 114.2),
            _han("pmrm", _ALL, "pmrm", 77.2, 36.2, 56.6, 114.8),
        ],
    ),
    "cnn-shape": (
        "cnn",
        [
            _cnn(2, False, 67.9, 26.2, 50.5, 82.7),
            _cnn(3, False, 68.3, 26.4, 50.7, 82.9),
            _cnn(5, False, 68.7, 26.4, 50.9, 83.8),
            _cnn(7, False, 68.8, 26.5, 50.7, 83.9),
            _cnn(2, True, 68.2, 26.6, 50.8, 83.6),
            _cnn(3, True, 68.4, 26.9, 51.1, 84.2),
            _cnn(5, True, 68.5, 26.7, 51.0, 84.4),
            _cnn(7, True, 68.6, 26.4, 51.0, 83.4),
            Row("deep", {"layers": 20, "kernel": 3, "hierarchical": False, "skip_every": 3}, (68.3, 26.4, 50.5, 83.8)),
        ],
    ),
}


def choose_rows(table: str, names: str | None = None) -> list[Row]:
    require_choice("The table", table, TABLES)
    rows = {row.name: row for row in TABLES[table][1]}
    chosen = [name.strip() for name in names.split(",")] if names else list(rows)
    for name in chosen:
        require_choice("--rows", name, rows)
    return [rows[name] for name in chosen]


def ablate(
    table: str,
    rows: Sequence[Row],
    features: Path,
    out: Path,
    split: str,
    recipe: str | None,
    options: Mapping[str, Any],
) -> list[ScoredRun]:
    """Trains each row by cross-entropy into `out`, going on from whatever is there. `options` are `train`'s."""
    model, runs = TABLES[table][0], []
    varied = [flag(name) for name in rows[0].flags if name in options]
    require(not varied, f"{short_list(varied)}: the table {table} sets this for each row. Leave it out.")
    for number, row in enumerate(rows, 1):
        notice(f"Row {number} of {len(rows)}: {row.name}.")
        settings = {"scst_epochs": 0, **options, **row.flags}
        request = TrainRequest.of(DECODERS[model], recipe, settings)
        folder = _row_folder(out / f"{model}-{row.name}", request, FeatureStore(features))
        runs.append(Run(train(model, features, out=folder, recipe=recipe, resume=True, **settings)))
    shared = {name: options[name] for name in ("device",) if name in options}
    return compare(runs, split, {"features": features, **shared})


def _row_folder(first: Path, request: TrainRequest, store: FeatureStore) -> Path:
    """Tables share a row only where it has the same settings, so that all rows of a table have one budget."""
    folder, number = first, 1
    while (folder / CONFIG).exists() and not request.describes(Run(folder), store):
        number += 1
        folder = first.with_name(f"{first.name}-{number}")
    return folder


def table_cells(rows: Sequence[Row], compared: Sequence[ScoredRun]) -> list[list[str]]:
    cells = [["row", "parameters", *SHOWN[:-1], "CIDEr (95%)", "p", *(f"paper {name}" for name in SHOWN)]]
    for row, each in zip(rows, compared, strict=True):
        ours = [f"{100 * each.estimate.scores[name]:.1f}" for name in SHOWN[:-1]]
        ours += [with_interval(each.estimate, "CIDEr"), p_value(each.estimate)]
        cells.append([row.name, f"{each.run.config.parameters / 1e6:.1f} M", *ours, *map(str, row.paper)])
    return cells
