"""`cap extract`, `cap add`, `cap import` and `cap drop`."""

import itertools
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import is_first_process, notice, size
from ..core.errors import shell_command, short_list
from ..core.store import FeatureStore
from ..extract import drop, import_features
from ..extract.extraction import update_store
from ..extract.importers.importing import ImportSettings
from ..extract.request import ExtractRequest
from ..extract.settings import DEFAULT_NETWORKS, PRESETS, ExtractSettings, FolderSettings
from ..trained.newest import newest_run_folder, newest_store
from .flags import Json, flags_of, given, show, show_json
from .stores import contents_text, skipped_lines, store_text

Annotations = Annotated[list[Path] | None, typer.Option(help="A file of captions, or a split's list. Repeatable.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what was found and what would change.")]
Store = Annotated[Path, typer.Argument(help="The store's .h5 file.")]


@flags_of(ExtractSettings, defaults=DEFAULT_NETWORKS)
def extract_command(
    dataset: Annotated[
        Path | None,
        typer.Argument(help="A folder with images and their captions. Default: data/coco, or those that --out has."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The store. Default: data/<DATASET's name>.h5.")] = None,
    annotations: Annotations = None,
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="|".join(PRESETS),
            help="A choice of networks: vlm and vlm-best are for vlm, the others for light decoders.",
        ),
    ] = None,
    dry_run: DryRun = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Run it again to go on after a crash, to add a backbone, or after images or captions have changed.
    The defaults are for a new store: in an existing one, a flag that is left out is as recorded.

    \b
    Examples:
      cap extract my-photos --preset laptop
      cap extract --out data/my-photos.h5 --backbone vgg16
    """
    settings = ExtractSettings.parse(preset, given(options))
    _carry_out(ExtractRequest.to_extract(dataset, out, annotations or (), settings), dry_run=dry_run, json=json)


@flags_of(FolderSettings, without=["overwrite"], defaults={"uncaptioned": True})
def add_command(
    store: Store,
    folder: Annotated[Path, typer.Argument(help="A folder with the images, and perhaps their captions.")],
    annotations: Annotations = None,
    dry_run: DryRun = False,
    json: Json = False,
    **options: Any,
) -> None:
    """It uses the store's own networks. An image that is already there keeps its split and gets the new captions.

    \b
    Example:
      cap add data/my-photos.h5 new-photos --annotations new-reviewed.csv
    """
    _carry_out(ExtractRequest.to_add(store, folder, annotations or (), given(options)), dry_run=dry_run, json=json)


@flags_of(ImportSettings)
def import_command(
    source: Annotated[
        Path, typer.Argument(help="A bottom-up TSV or a folder of them, a folder of .npz, or an HDF5 file.")
    ],
    features: Annotated[Path, typer.Option(help="The store, new or not.")],
    annotations: Annotations = None,
    json: Json = False,
    **options: Any,
) -> None:
    """A new store needs --annotations, but no images.

    \b
    Example:
      cap import trainval_36.tsv --features data/coco.h5 --annotations dataset_coco.json
    """
    _show_store(import_features(source, features, annotations=annotations or (), **given(options)), json)


def drop_command(
    store: Store,
    name: Annotated[str, typer.Argument(help="The set, as `cap info` names it, or its model.")],
) -> None:
    """The concepts that were fitted on it go too.

    \b
    Example:
      cap drop data/coco.h5 vgg16
    """
    freed = drop(store, name)
    show(f"Dropped {name} from {store}, which freed {size(freed)}.")


def _carry_out(request: ExtractRequest, *, dry_run: bool, json: bool) -> None:
    if dry_run and json:
        show_json(request.survey())
    elif dry_run:
        show(_survey_text(request.survey()))
    elif store := update_store(request):
        _show_store(store, json)
        _suggest_training(store, adding=request.adding)


def _show_store(store: FeatureStore, json: bool) -> None:
    if not is_first_process():
        return
    if json:
        show_json(store.describe())
    else:
        show(f"{store.path}: {store_text(store.describe(), details=False)}")


def _suggest_training(store: FeatureStore, *, adding: bool) -> None:
    grids = store.sets_of("grid")
    if not grids or not len(store.captioned_rows("train")) or not len(store.captioned_rows("val")):
        return
    if adding and (trained_on := newest_store()) and trained_on.samefile(store.path):
        parent = newest_run_folder()
        words = ["cap", "train", "--from", parent, "--features", store.path, "--out", _next_folder(parent)]
        notice(f"Next: {shell_command(*words)}")
        return
    pretrained = [grid for grid in grids if grid.provenance.model.startswith("vlm:")]
    model = "vlm" if pretrained else "han"
    words = ["cap", "train", model, "--features", store.path]
    if len(pretrained or grids) > 1:
        words += ["--backbone", (pretrained or grids)[0].name]
    if not pretrained and len(detectors := store.sets_of("objects")) > 1:
        words += ["--detector", detectors[0].name]
    out = Path("runs", model)
    notice(f"Next: {shell_command(*words, '--out', _next_folder(out) if out.exists() else out)}")


def _next_folder(run: Path) -> Path:
    """The first free name after a run's: `v2` after `v1`, and `han-2` after `han`."""
    numbered = re.fullmatch(r"(.*?)(\d+)", run.name)
    stem = numbered[1] if numbered else f"{run.name}-"
    first = int(numbered[2]) + 1 if numbered else 2
    return next(out for number in itertools.count(first) if not (out := run.with_name(f"{stem}{number}")).exists())


def _survey_text(found: dict[str, Any]) -> str:
    needed = f"{'at most' if found['exact'] else 'roughly'} {size(found['bytes'])}"
    lines = [
        f"Annotations: {short_list(found['annotations']) or 'none'}",
        f"Images: {found['photographs']}",
        f"The store would hold {contents_text(found)}",
        *skipped_lines(found),
        f"Disk: {found['store']} needs {needed} more before compression; {size(found['free'])} are free",
    ]
    return "\n".join(lines + found["notices"])
