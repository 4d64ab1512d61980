"""`cap caption`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import notice
from ..core.device import device_name
from ..core.errors import require, shell_command, short_list
from ..infer.bulk import Bulk
from ..infer.caption_files import NUMBERS, Records, captions_in, check_file
from ..infer.pipeline import Pipeline
from ..infer.settings import CaptionSettings
from ..infer.sidecars import SIDECARS
from ..infer.targets import find_targets
from .evaluating import Runs
from .flags import Json, Overwrite, flags_of, given, show, show_json


@flags_of(CaptionSettings)
def caption_command(
    images: Annotated[list[Path], typer.Argument(help="Images, or folders, tars or Parquet files of them.")],
    runs: Runs = None,
    out: Annotated[
        Path | None, typer.Option(help="A .jsonl, .csv or COCO .json file; `.txt` for a file beside each image.")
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
    """With --out, run it again to resume after a crash. Files that cannot be read are named and skipped.

    \b
    Examples:
      cap caption cat.jpg --explain attention
      cap caption new-photos --run runs/han --confidence --out captions.csv
    """
    sidecars = str(out) in SIDECARS
    if out and not sidecars:
        check_file(out, overwrite)
    require(not (out and json), "--json prints the captions and --out saves them. Give one.")
    targets = find_targets(images, part, explain)
    pipeline = Pipeline.open(runs, given(options), reuse_features=True)
    bulk = Bulk(pipeline, targets, explain=explain, confidence=confidence, overwrite=overwrite)
    if len(targets) > 1 or not runs:
        count = "1 image" if len(targets) == 1 else f"{len(targets):,} images"
        models = short_list(run.folder for run in pipeline.runs)
        notice(f"Captioning {count} with {models}, on {device_name(pipeline.device)}.")

    if sidecars:
        bulk.to_sidecars()
        show(f"{bulk.written:,} captions in .txt files; {bulk.skipped:,} skipped")
    elif out:
        bulk.to_file(out, is_part=bool(part))
        show(f"{bulk.written:,} captions in {out}; {bulk.skipped:,} skipped")
        if bulk.written:
            _suggest_review(out, images)
    elif json:
        show_json([{"image": target.path, **record} for target, record in bulk.records()])
    else:
        _show_lines(bulk.records())


def _show_lines(records: Records) -> None:
    for target, record in records:
        for caption in captions_in(record):
            numbers = [f"{caption[name]:.3f}" for name in NUMBERS if name in caption]
            show("\t".join([target.path, caption["caption"], *numbers]))


def _suggest_review(out: Path, sources: Sequence[Path]) -> None:
    if out.suffix.lower() != ".json":
        notice(f"Next: {shell_command('cap', 'review', out)}")
    elif len(sources) == 1 and sources[0].is_dir():  # COCO's ids mean something only within one folder
        notice(f"Next: {shell_command('cap', 'review', out, '--images', sources[0])}")
