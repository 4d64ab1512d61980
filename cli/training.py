"""`cap train` and `cap ablate`. Their flags depend on the model, so each command is made for its arguments."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import is_first_process, notice
from ..core.errors import CapError, require, require_choice, short_list
from ..core.settings import Settings
from ..evaluate.comparison import Comparison, summary
from ..models.registry import DECODERS, find_decoder
from ..text.tables import FORMATS, render
from ..train import train
from ..train.loop import Stopped
from ..trained.log import Log
from ..trained.run import Run
from ..trained.settings import TrainSettings
from ..workflows import ablations
from .flags import Json, flags_of, given, show, show_json

Recipe = Annotated[str | None, typer.Option(metavar="NAME|FILE.toml", help="default, best, paper or paragraphs.")]


def _model_in(arguments: list[str]) -> str | None:
    """The model's name among the raw arguments, or else that of the run which --from names."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    pairs = list(zip(["", *words], words, strict=False))
    names = [(before, word) for before, word in pairs if word in DECODERS or re.search(r"\.py:\w+$", word)]
    positional = [word for before, word in names if before not in ("--out", "--from", "--features", "--recipe")]
    if positional or (words and not words[0].startswith("-")):
        return (positional or words)[0]
    parent = next((Run(word) for before, word in pairs if before == "--from"), None)
    if parent and parent.config.own_code:
        raise CapError(
            f"{parent.folder}: its decoder is your own. Name it: cap train FILE.py:{parent.config.model} ..."
        )
    return parent and parent.config.model


def train_command(arguments: list[str]) -> Callable[..., None]:
    name = _model_in(arguments)
    decoder = find_decoder(name) if name else None

    @flags_of(decoder.Options if decoder else Settings, TrainSettings)
    def command(
        model: Annotated[
            str | None, typer.Argument(help=f"{short_list(DECODERS, len(DECODERS))}, or your own FILE.py:CLASS.")
        ] = None,
        features: Annotated[Path | None, typer.Option(help="The store to train from.")] = None,
        out: Annotated[Path | None, typer.Option(help="The run's folder. Default: runs/<model>.")] = None,
        recipe: Recipe = None,
        resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out, if there is one.")] = False,
        overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run in --out.")] = False,
        start_from: Annotated[Path | None, typer.Option("--from", help="Adapt this run to the store.")] = None,
        images: Annotated[
            Path | None, typer.Option(help="For --finetune and --reward: the photographs, if they moved.")
        ] = None,
        weights: Annotated[
            Path | None, typer.Option(help="For vlm and --finetune: the backbone's, if they moved.")
        ] = None,
        **options: Any,
    ) -> None:
        """Cross-entropy comes first, then self-critical training; the best model by validation is kept.
        `cap train MODEL --help` adds that model's own flags. The defaults shown are for 20,000 images or more;
        smaller data sets get smaller models. Flags override a recipe.

        \b
        Examples:
          cap train han --features data/coco.h5
          cap train vlm --features data/mine.h5
          cap train cnn --features data/coco.h5 --recipe paper --resume
        """
        require(decoder, f"Name the model: {short_list(DECODERS, len(DECODERS))}, or your own FILE.py:CLASS.")
        assert decoder
        find_decoder(model or decoder)  # refuses a misspelt name, also where --from implies the model
        rest = {"out": out, "recipe": recipe, "resume": resume, "overwrite": overwrite, "start_from": start_from}
        try:
            folder = train(
                decoder,
                features,
                weights=weights,
                images=images,
                **rest,
                **given(options),
            )
        except Stopped as stopped:
            raise typer.Exit(128 + stopped.number) from None
        if is_first_process():
            show(f"{folder}: {_outcome(Run(folder).log)}")

    return command


def _outcome(log: Log) -> str:
    kept, untuned = log.kept, log.untuned
    assert kept
    if kept is untuned:
        return f"kept the untuned model, with validation CIDEr {kept.cider_text()}: no epoch did better"
    cider = "" if kept.val_cider is None else f", with validation CIDEr {kept.cider_text()}"
    before = f"; untuned {untuned.cider_text()}" if untuned else ""
    return f"kept {kept.phase} epoch {kept.epoch}{cider}{before}"


def ablate_command(arguments: list[str]) -> Callable[..., None]:
    models = [ablations.TABLES[word][0] for word in arguments if word in ablations.TABLES]

    @flags_of(DECODERS[models[0]].Options if models else Settings, TrainSettings)
    def command(
        table: Annotated[str, typer.Argument(metavar="|".join(ablations.TABLES))],
        features: Annotated[Path, typer.Option(help="The store to train from.")],
        out: Annotated[Path, typer.Option(help="Where the rows' runs go.")] = Path("runs/ablations"),
        split: Annotated[str, typer.Option(help="The split to score.")] = "val",
        rows: Annotated[str | None, typer.Option(help="Only these rows, with commas.")] = None,
        format: Annotated[str, typer.Option(metavar="|".join(FORMATS))] = "markdown",
        recipe: Recipe = None,
        json: Json = False,
        **options: Any,
    ) -> None:
        """Trains each row by cross-entropy, and prints the scores beside the paper's. Run it again to go on after a
        crash, or for another --format.

        \b
        Example:
          cap ablate han-fusion --features data/flickr8k.h5 --epochs 3 --format latex
        """
        require_choice("--format", format, FORMATS)
        chosen = ablations.choose_rows(table, rows)
        compared = ablations.ablate(table, chosen, features, out, split, recipe, given(options))
        if is_first_process():
            cells = ablations.table_cells(chosen, compared)
            show_json(summary(Comparison(compared))) if json else show(render(cells, format))
            notice(
                "Scores are ×100; p is CIDEr's paired test against the first row. The paper's are on COCO's test split."
            )
            notice(f"Signature: {compared[0].signature}")

    return command
