"""`cap caption` and `cap export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import notice
from ..core.errors import require, short_list
from ..export import FORMATS, export
from ..infer.bulk import SIDECARS, Bulk
from ..infer.caption_files import NUMBERS, check_file
from ..infer.pipeline import CaptionSettings, Pipeline
from ..infer.targets import find_targets
from .evaluating import Runs
from .flags import Json, Overwrite, flags_of, given, show, show_json


@flags_of(CaptionSettings)
def caption_command(
    photographs: Annotated[list[Path], typer.Argument(help="Photographs, or folders, tars or Parquet files of them.")],
    runs: Runs = None,
    out: Annotated[
        Path | None, typer.Option(help="A .jsonl, .csv or COCO .json file; `.txt` for one beside each.")
    ] = None,
    confidence: Annotated[
        bool, typer.Option("--confidence", help="Add a number from 0 to 1 that is low for doubtful captions.")
    ] = False,
    explain: Annotated[Path | None, typer.Option(help="Draw what each word attended to, into this folder.")] = None,
    part: Annotated[str | None, typer.Option(metavar="I/N", help="Do the Ith of N shares, counting from 1.")] = None,
    overwrite: Overwrite = False,
    json: Json = False,
    **options: Any,
) -> None:
    """With --out, run it again to go on after a crash. Files that cannot be read are named and skipped.

    \b
    Examples:
      cap caption cat.jpg --explain attention
      cap caption photos --run runs/han --confidence --out captions.jsonl
    """
    sidecars = str(out) in SIDECARS
    if out and not sidecars:
        check_file(out, overwrite)
    require(not (out and json), "--json prints the captions and --out saves them. Give one.")
    targets = find_targets(photographs, part, explain)
    pipeline = Pipeline.open(runs, given(options))
    bulk = Bulk(pipeline, targets, explain=explain, confidence=confidence, overwrite=overwrite)
    if not runs:
        notice(f"Captioning with {short_list(run.folder for run in pipeline.runs)}.")
    if sidecars:
        bulk.to_sidecars()
        show(f"{bulk.written:,} captions in .txt files; {bulk.skipped:,} skipped")
    elif out:
        bulk.to_file(out, is_part=bool(part))
        show(f"{bulk.written:,} captions in {out}; {bulk.skipped:,} skipped")
        if confidence:
            notice(f"Next: cap review {out}")
    elif json:
        show_json([{"image": target.path, **record} for target, record in bulk.records()])
    else:
        for target, record in bulk.records():
            for each in record.get("captions", [record]):
                numbers = [f"{each[name]:.3f}" for name in NUMBERS if name in each]
                show("\t".join([target.path, each["caption"], *numbers]))


def export_command(
    run: Annotated[Path, typer.Argument(help="The run's folder.")],
    out: Annotated[Path, typer.Option(help="A new folder, or an earlier export's.")],
    format: Annotated[
        str,
        typer.Option(metavar="|".join(FORMATS), help=" ".join(f"{name}: {each.use}" for name, each in FORMATS.items())),
    ] = "cap",
    split: Annotated[str | None, typer.Option(help="The model card's scores. Default: test, or else val.")] = None,
    features: Annotated[Path | None, typer.Option(help="The store for those scores, if it moved.")] = None,
    decoder: Annotated[str | None, typer.Option(help="FILE.py:CLASS, for a run of your own decoder.")] = None,
    weights: Annotated[Path | None, typer.Option(help="The backbone's weights, if they moved.")] = None,
    detector_weights: Annotated[Path | None, typer.Option(help="The detector's weights, if they moved.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """The folder's README.md is a model card, which says how to use it.

    \b
    Examples:
      cap export runs/han --out my-captioner
      cap export runs/han --out my-onnx --format onnx
    """
    options = {"decoder": decoder and [decoder], "weights": weights, "detector_weights": detector_weights}
    export(run, out, format=format, split=split, features=features, overwrite=overwrite, **given(options))
    show(str(out))
    notice("Next: " + FORMATS[format].next.format(out=out))
