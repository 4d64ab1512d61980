"""`cap ablate`: the papers' tables, on any store."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..core.console import notice
from ..core.errors import CapError, require, require_choice, short_list
from ..core.settings import flag
from ..core.store import FeatureStore
from ..evaluate.comparison import Comparison, ComparisonSettings, ConfiguredRun, compare
from ..evaluate.score_tables import p_value, with_interval
from ..models.registry import DECODERS
from ..train import train
from ..train.request import TrainRequest
from ..trained.files import is_run
from ..trained.run import Run

SHOWN = ("Bleu_1", "Bleu_4", "ROUGE_L", "CIDEr")


@dataclass(frozen=True)
class Row:
    name: str
    settings: dict[str, Any]
    paper: tuple[float, ...]  # `SHOWN`, ×100, on COCO's Karpathy test split


@dataclass(frozen=True)
class AblationTable:
    summary: str
    model: str
    rows: list[Row]

    def select(self, names: str | None) -> Self:
        """The table with only these rows, which are separated by commas."""
        rows = {row.name: row for row in self.rows}
        chosen = [name.strip() for name in names.split(",")] if names else list(rows)
        for name in chosen:
            require_choice("--rows", name, rows)
        return replace(self, rows=[rows[name] for name in dict.fromkeys(chosen)])


def _han(name: str, levels: str, fusion: str | None, *paper: float) -> Row:
    return Row(name, {"levels": levels, "fusion": fusion}, paper)


def _cnn(kernel: int, hierarchical: bool, *paper: float) -> Row:
    name = f"k{kernel}-hierarchical" if hierarchical else f"k{kernel}"
    return Row(name, {"layers": 6, "kernel": kernel, "hierarchical": hierarchical}, paper)


_ALL = "patch,object,text"
_CONCAT = _han("concat", _ALL, "concat", 76.3, 35.5, 56.4, 112.4)

# Tables 3 and 4 of Wang, Chen and Hu (2019), and Table 3 of Wang and Chan (2018).
TABLES = {
    "han-levels": AblationTable(
        "Each of HAN's three levels alone, and all together.",
        "han",
        [
            _han("patch", "patch", None, 75.2, 34.4, 55.3, 106.8),
            _han("object", "object", None, 75.5, 34.9, 55.6, 108.3),
            _han("text", "text", None, 71.2, 30.8, 52.8, 94.8),
            _CONCAT,
        ],
    ),
    "han-fusion": AblationTable(
        "HAN's ways of fusing its levels.",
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
    "cnn-shape": AblationTable(
        "CNN+CNN's kernel, depth and hierarchical attention.",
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


def ablate(
    table: AblationTable, features: Path, out: Path, *, split: str, recipe: str | None, flags: Mapping[str, Any]
) -> Comparison:
    """Trains each row by cross-entropy into `out`, going on from whatever is there. `flags` are `cap train`'s."""
    store = FeatureStore(features)
    store.split_name(split)  # a misspelt split should not wait for the training
    runs = []
    for number, (row, settings) in enumerate(
        zip(table.rows, _row_settings(table, store, recipe, flags), strict=True), 1
    ):
        notice(f"Row {number} of {len(table.rows)}: {row.name}.")
        request = TrainRequest.of(DECODERS[table.model], recipe, settings)
        folder = _row_folder(out / f"{table.model}-{row.name}", request, store)
        train(table.model, features, out=folder, recipe=recipe, resume=True, ablation=True, **settings)
        runs.append(ConfiguredRun.of(Run(folder), {"features": features, "device": flags.get("device", "auto")}))
    return compare(runs, ComparisonSettings(split=split, names=[row.name for row in table.rows]))


def _row_settings(
    table: AblationTable, store: FeatureStore, recipe: str | None, flags: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Each row's own settings, with the flags that it has a use for. A flag that no row can use is refused."""
    varied = [flag(name) for name in flags if any(name in row.settings for row in table.rows)]
    require(not varied, f"{short_list(varied)}: the table sets this for each row. Leave it out.")
    wanted = [{"scst_epochs": 0, **flags, **row.settings} for row in table.rows]
    unused = [TrainRequest.of(DECODERS[table.model], recipe, settings).unused_settings(store) for settings in wanted]
    for name in flags:
        if all(name in reasons for reasons in unused):
            raise CapError(unused[0][name])
    return [
        {name: value for name, value in settings.items() if name not in reasons}
        for settings, reasons in zip(wanted, unused, strict=True)
    ]


def _row_folder(first: Path, request: TrainRequest, store: FeatureStore) -> Path:
    """Tables share a row only where it has the same settings, so that all rows of a table have one budget."""
    folder = first
    number = 1
    while is_run(folder) and not request.describes(Run(folder), store):
        number += 1
        folder = first.with_name(f"{first.name}-{number}")
    return folder


def table_cells(table: AblationTable, comparison: Comparison) -> list[list[str]]:
    cells = [["row", "parameters", *SHOWN[:-1], "CIDEr (95%)", "p", *(f"paper {name}" for name in SHOWN)]]
    for row, scored in zip(table.rows, comparison.runs, strict=True):
        ours = [f"{100 * scored.estimate.scores[name]:.1f}" for name in SHOWN[:-1]]
        ours += [with_interval(scored.estimate, "CIDEr"), p_value(scored.estimate)]
        cells.append([row.name, f"{scored.run.config.parameters / 1e6:.1f} M", *ours, *map(str, row.paper)])
    return cells
