"""`cap caption`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import notice, warn
from ..core.device import device_name
from ..core.errors import CapError, require, shell_command, short_list
from ..dataset import ReadSettings
from ..infer.bulk import Bulk
from ..infer.caption_files import NUMBERS, Records, captions_in, check_file
from ..infer.context import check_context, context_columns, read_context_table, require_context
from ..infer.pipeline import Pipeline
from ..infer.settings import CaptionSettings
from ..infer.sidecars import SIDECARS
from ..infer.targets import Target, find_targets
from ..models.context_text import Context, parse_pairs
from ..trained.run import Run, open_runs
from .evaluating import Runs
from .flags import Json, Overwrite, flags_of, given, show, show_json

_CONTEXT = "Context"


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
    context: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A value for all the images. Repeatable.", rich_help_panel=_CONTEXT),
    ] = None,
    context_from: Annotated[
        Path | None,
        typer.Option(help="A table of file names and values. --context fills its gaps.", rich_help_panel=_CONTEXT),
    ] = None,
    image_column: Annotated[
        str | None, typer.Option(help="That table's column of file names.", rich_help_panel=_CONTEXT)
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="That table's code page, if it is not Unicode.", rich_help_panel=_CONTEXT)
    ] = None,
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
    require(
        context_from or not (image_column or encoding),
        "--image-column and --encoding describe the table of --context-from. Give that, or leave them out.",
    )
    opened = open_runs(runs)
    shared = _shared_context(opened, context or [])
    from_table = {}
    if context_from:
        require_context(opened)
        all_parts = find_targets(images, None, explain) if part else targets  # a name may fit another part's image too
        reading = ReadSettings(image_column=image_column, encoding=encoding)
        from_table = read_context_table(context_from, context_columns(opened), all_parts, reading)
    contexts = {target: {**shared, **from_table.get(target, {})} for target in targets if shared}
    pipeline = Pipeline.open([run.folder for run in opened], given(options), reuse_features=True)
    _report_context(pipeline, contexts, sidecars=sidecars)
    bulk = Bulk(pipeline, targets, contexts=contexts, explain=explain, confidence=confidence, overwrite=overwrite)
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


def _shared_context(runs: Sequence[Run], pairs: list[str]) -> dict[str, str]:
    """A value for each column that the runs read, and "" where `--context` gives none."""
    try:
        return check_context(runs, parse_pairs(pairs))
    except ValueError as error:
        raise CapError(str(error)) from None


def _report_context(pipeline: Pipeline, contexts: Mapping[Target, Context], *, sidecars: bool) -> None:
    values = list(contexts.values())
    for note in pipeline.context_notes(values):
        warn(note)
    absent = [name for name in pipeline.context_columns if not any(context[name] for context in values)]
    if values and absent:
        notice(
            f"The run also reads {short_list(absent, 20)}, which no image has. --context or --context-from gives it."
        )
    if sidecars and len(absent) < len(pipeline.context_columns):
        notice("A .txt file has no place for the context. To train on it later, save to a .csv or .jsonl file.")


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
