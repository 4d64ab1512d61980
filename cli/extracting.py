"""`cap extract`, `cap import` and `cap drop`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import is_first_process, notice, size
from ..core.errors import short_list
from ..core.store import FeatureStore
from ..extract.extraction import dry_run, extract
from ..extract.importers.importing import ImportSettings, import_features
from ..extract.settings import PRESETS, ExtractSettings
from ..extract.shards.index_update import drop
from .flags import Json, flags_of, given, show, show_json
from .stores import contents_text, skipped_lines, store_text

Annotations = Annotated[list[Path] | None, typer.Option(help="A file of captions, or a split's list. Repeatable.")]


@flags_of(ExtractSettings)
def extract_command(
    dataset: Annotated[Path, typer.Argument(help="A folder with photographs and their captions.")] = Path("data/coco"),
    out: Annotated[Path | None, typer.Option(help="The store. Default: data/<DATASET's name>.h5.")] = None,
    annotations: Annotations = None,
    preset: Annotated[
        str | None,
        typer.Option(metavar="|".join(PRESETS), help="A choice of networks: laptop is quickest, best scores higher."),
    ] = None,
    dry: Annotated[bool, typer.Option("--dry-run", help="Only say what was found and what it will take.")] = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Run it again to go on after a crash, to add a backbone, or after photographs or captions have changed.

    \b
    Examples:
      cap extract --backbone resnet101
      cap extract my-photos --preset laptop --dry-run
    """
    arguments = {"out": out, "annotations": annotations or (), "preset": preset, **given(options)}
    if dry:
        found = dry_run(dataset, **arguments)
        show_json(found) if json else show(_survey_text(found))
    elif store := extract(dataset, **arguments):
        _show_store(store, json)
    else:
        notice("This part is done. The last one to end writes the index.")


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
    """A new store needs --annotations, but no photographs.

    \b
    Example:
      cap import trainval_36.tsv --features data/coco.h5 --annotations dataset_coco.json
    """
    _show_store(import_features(source, features, annotations=annotations or (), **given(options)), json)


def drop_command(
    store: Annotated[Path, typer.Argument(help="The store's .h5 file.")],
    name: Annotated[str, typer.Argument(help="The set, as `cap info` names it, or its model.")],
) -> None:
    """The concepts that were fitted on it go too.

    \b
    Example:
      cap drop data/coco.h5 vgg16
    """
    show(f"Dropped {name} from {store}, which freed {size(drop(store, name))}.")


def _show_store(store: FeatureStore, json: bool) -> None:
    if is_first_process():
        show_json(store.describe()) if json else show(f"{store.path}: {store_text(store.describe(), skipped=False)}")


def _survey_text(found: dict[str, Any]) -> str:
    needed = f"{'at most' if found['exact'] else 'roughly'} {size(found['bytes'])}"
    lines = [
        f"Annotations: {short_list(found['annotations']) or 'none'}",
        f"Photographs: {found['photographs']}",
        f"Found: {contents_text(found)}",
        *skipped_lines(found),
        f"Disk: {found['store']} needs {needed} before compression; {size(found['free'])} are free",
    ]
    return "\n".join(lines + found["notices"])
