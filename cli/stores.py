"""`cap download` and `cap info`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..core.console import notice, size
from ..core.errors import require, shell_command, short_list
from ..core.settings import flag
from ..core.store import FeatureStore
from ..text.tables import render
from ..trained.hub import locate_run
from .flags import Json, show, show_json


def download_command(
    name: Annotated[str, typer.Argument(metavar="coco|flickr8k")],
    out: Annotated[Path | None, typer.Option(help="Default: data/<name>.")] = None,
    splits_only: Annotated[bool, typer.Option("--splits-only", help="Only captions and split, no images.")] = False,
    mirror: Annotated[str | None, typer.Option(metavar="URL", help="Another address with the same files.")] = None,
) -> None:
    """Run it again to go on after a broken connection.

    \b
    Example:
      cap download flickr8k
    """
    from ..dataset.download.datasets import download_dataset

    folder = download_dataset(name, out, splits_only=splits_only, mirror=mirror)
    show(str(folder))
    when = "Next, once the images are there too" if splits_only else "Next"
    notice(f"{when}: {shell_command('cap', 'extract', folder)}")


def info_command(
    path: Annotated[Path, typer.Argument(help="A store's .h5 file, or a run's folder.")],
    verify: Annotated[bool, typer.Option("--verify", help="Read every checksum, or all of a run's weights.")] = False,
    json: Json = False,
) -> None:
    """\b
    Example:
      cap info data/coco.h5 --verify
    """
    path = locate_run(path)
    require(path.exists() or path.suffix == ".h5", f"{path}: no such store or run. Check the path.")
    if path.is_dir():
        from ..trained.run import Run

        run = Run(path)
        if verify:
            run.weights_path()
            run.check()
        about = run.describe()
        text = _run_text(about)
    else:
        store = FeatureStore(path)
        store.check(list(store.sets.values()), checksums=verify)
        about = store.describe()
        text = store_text(about)
    if json:
        show_json(about)
    else:
        show(text)
    if verify:
        notice("Every file is whole.")


def contents_text(about: dict[str, Any]) -> str:
    splits = ", ".join(f"{count:,} {name}" for name, count in about["splits"].items())
    return f"{about['images']:,} images ({splits}) with {about['captions']:,} captions"


def skipped_lines(about: dict[str, Any]) -> list[str]:
    lines = [f"  {image['file']}: {image['reason']}" for image in about["skipped"]]
    return [f"Skipped: {len(lines):,}", *lines] if lines else []


def store_text(about: dict[str, Any], *, details: bool = True) -> str:
    rows = [["set", "model", "an image", "precision", "shards", "disk"]]
    for name, features in about["features"].items():
        recipe = features["recipe"]
        model = recipe["model"] + (f" at {recipe['size']} px" if "size" in recipe else "")
        shape = "×".join(map(str, features["arrays"][recipe["kind"]][1:]))
        counts = [str(features["shards"]), size(features["bytes"])]
        rows.append([name, model, f"{shape} {recipe['kind']}", recipe.get("precision", ""), *counts])
    heading = contents_text(about)
    if about["machine_captions"]:
        heading += f", {about['machine_captions']:,} of them a model's"
    if about["karpathy"]:
        heading += ", in Karpathy's split"
    return "\n".join([heading, render(rows), *(_detail_lines(about) if details else [])])


def _detail_lines(about: dict[str, Any]) -> list[str]:
    lines = ["Sources:"]
    for source in about["sources"]:
        words = [word for file in source["annotations"] for word in ("--annotations", file)]
        for name, value in (source["flags"] or {}).items():
            if value is not False:
                words += [flag(name)] if value is True else [flag(name), value]
        gone = " (not there now)" if source["root"] and not Path(source["root"]).exists() else ""
        place = source["root"] or "imported without images"
        lines.append(f"  {place}{gone}: {source['images']:,} images  {shell_command(*words)}".rstrip())
    if about["groups"]:
        lines.append(f"Groups: {about['groups']:,}, of up to {about['largest_group']:,} images that share a split")
    if about["columns"]:
        lines.append(f"Columns: {short_list(about['columns'], 20)}")
    return lines + skipped_lines(about)


def _run_text(about: dict[str, Any]) -> str:
    def listed(values: dict[str, Any]) -> str:
        return ", ".join(f"{name}={value}" for name, value in values.items() if value is not None)

    lines = [f"{about['model']}: {about['parameters']:,} parameters, {about['vocabulary']:,} tokens"]
    for phase, best in about["best"].items():
        cider = f", validation CIDEr {100 * best['val_cider']:.1f} (×100)" if "val_cider" in best else ""
        lines.append(f"{phase}: best after epoch {best['epoch']} of {about['epochs'][phase]}{cider}")
    lines += [
        f"store: {about['store']['path']}",
        *(f"{kind}: {listed(recipe)}" for kind, recipe in about["features"].items()),
    ]
    return "\n".join(lines + [f"{name}: {listed(about[name])}" for name in ("options", "training", "machine")])
