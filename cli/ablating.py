"""`cap ablate`. Each table is a subcommand, with the flags of its model."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ..core.console import is_first_process, notice
from ..core.errors import require, require_choice
from ..models.registry import DECODERS
from ..text.tables import FORMATS, render
from ..train.stopping import Stopped
from ..workflows.ablations import TABLES, AblationTable, ablate, table_cells
from .command import build_command, new_app
from .evaluating import SPLIT_HELP, Format
from .flags import Json, given, show, show_json
from .model_flags import model_flags
from .scoring import show_notes
from .training import Recipe


class _Tables(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(TABLES)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        require_choice("The table", cmd_name, TABLES)
        return build_command(cmd_name, _table_command(TABLES[cmd_name]), TABLES[cmd_name].summary)


ablate_command = new_app(cls=_Tables, subcommand_metavar="TABLE [OPTIONS]")


@ablate_command.callback()
def _help() -> None:
    """Redo a table from the papers on your data. `cap ablate TABLE --help` lists its flags.

    \b
    Example:
      cap ablate han-levels --features data/flickr8k.h5 --epochs 3
    """


def _table_command(table: AblationTable) -> Callable[..., None]:
    @model_flags(DECODERS[table.model])
    def command(
        features: Annotated[Path, typer.Option(help="The store to train from.")],
        out: Annotated[Path, typer.Option(help="Where the rows' runs go.")] = Path("runs/ablations"),
        split: Annotated[str, typer.Option(help=f"The split to score: {SPLIT_HELP}")] = "val",
        rows: Annotated[str | None, typer.Option(help="Only these rows, with commas.")] = None,
        format: Format = "markdown",
        recipe: Recipe = None,
        json: Json = False,
        **options: Any,
    ) -> None:
        """Trains each row by cross-entropy, and prints the scores beside the paper's. Run it again to go on after a
        crash, or for another --format. Self-critical training is off unless you give --scst-epochs.

        \b
        Example:
          cap ablate han-fusion --features data/flickr8k.h5 --epochs 3 --format latex
        """
        require_choice("--format", format, FORMATS)
        require(format == "markdown" or not json, f"--format {format}: is for a table, not for --json. Give one.")
        chosen = table.select(rows)
        try:
            comparison = ablate(chosen, features, out, split=split, recipe=recipe, flags=given(options))
        except Stopped as stopped:
            raise typer.Exit(128 + stopped.number) from None
        if not is_first_process():
            return
        show_notes(comparison.notes, comparison.skipped)
        if json:
            show_json(comparison.to_json())
            return
        show(render(table_cells(chosen, comparison), format))
        notice("Scores are ×100; p is CIDEr's paired test against the first row. The paper's are on COCO's test split.")
        notice(f"Signature: {comparison.systems[0].signature}")

    return command
