"""`cap caption` and `cap export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import notice
from ..core.errors import require, some
from ..infer import outputs
from ..infer.bulk import SIDECARS, Bulk, find_targets
from ..infer.pipeline import CaptionSettings, Pipeline
from ..workflows.export.folder import export
from .evaluating import Runs
from .flags import Json, flags_of, given, show, show_json


@flags_of(CaptionSettings)
def caption_command(
    photographs: Annotated[list[Path], typer.Argument(help="Files or folders.")],
    runs: Runs = None,
    out: Annotated[
        Path | None, typer.Option(help="A .jsonl, .csv or COCO .json file; `.txt` for one beside each.")
    ] = None,
    explain: Annotated[Path | None, typer.Option(help="Draw what each word attended to, into this folder.")] = None,
    part: Annotated[str | None, typer.Option(metavar="I/N", help="Do the Ith of N shares, counting from 1.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace .txt files, or another part's --out.")
    ] = False,
    json: Json = False,
    **options: Any,
) -> None:
    """With --out, run it again to go on after a crash. Files that cannot be read are named and skipped.

    \b
    Examples:
      cap caption cat.jpg --explain attention
      cap caption photos --run runs/han --out captions.jsonl
    """
    sidecars = str(out) in SIDECARS
    if out and not sidecars:
        outputs.check_name(out)
    require(not (out and json), "--json prints the captions and --out saves them. Give one.")
    targets = find_targets(photographs, part)
    bulk = Bulk(Pipeline.open(runs, given(options)), targets, explain)
    if not runs:
        notice(f"Captioning with {some(run.folder for run in bulk.pipeline.runs)}.")
    if out:
        bulk.to_sidecars(replace=overwrite) if sidecars else bulk.to_file(out, replace=overwrite or not part)
        show(
            f"{len(targets) - bulk.skipped:,} captions in {'.txt files' if sidecars else out}; {bulk.skipped:,} skipped"
        )
    elif json:
        show_json([outputs.public(record) for record in bulk.records()])
    else:
        for record in bulk.records():
            for each in record.get("captions", [record]):
                show(f"{record['image']}\t{each['caption']}" + (f"\t{each['score']:.3f}" if "score" in each else ""))


def export_command(
    run: Annotated[Path, typer.Argument(help="The run's folder.")],
    out: Annotated[Path, typer.Option(help="A new folder.")],
    split: Annotated[str | None, typer.Option(help="The model card's scores. Default: test, or else val.")] = None,
    decoder: Annotated[str | None, typer.Option(help="FILE.py:CLASS, for a run of your own decoder.")] = None,
    weights: Annotated[Path | None, typer.Option(help="The backbone's weights, if they moved.")] = None,
    detector_weights: Annotated[Path | None, typer.Option(help="The detector's weights, if they moved.")] = None,
) -> None:
    """The folder holds the backbone, the detector and a model card, and serves wherever a run does.

    \b
    Example:
      cap export runs/han --out my-captioner
    """
    export(run, out, split=split, decoder=decoder, weights=weights, detector_weights=detector_weights)
    show(str(out))
    notice(f"Next: cap caption PHOTO --run {out}")
