"""The folder that an export goes into, and the exports that releases 0.1.0 left in one."""

from pathlib import Path

from ..core.errors import require
from ..core.outputs import LISTING
from ..trained.files import is_run
from ..trained.run import Run
from .card import CARD

# The releases 0.1.0 wrote no listing. The first name of each format tells it from the others.
_OLD_EXPORTS = [
    ["captioner.json", "caption.py", "requirements.txt"]
    + [f"{graph}.onnx{data}" for graph in ("backbone", "detector", "encoder", "step") for data in ("", ".data")],
    ["adapter_config.json", "adapter_model.safetensors", "prompt.txt"],
    ["config.json", "vocabulary.json", "log.jsonl"]
    + [f"{name}.safetensors" for name in ("model", "concepts", "references", "retrieved")],
]


def check_destination(out: Path, run: Run) -> None:
    """Even `--overwrite` replaces no trained run, which could then be neither resumed nor exported."""
    require(out.resolve() != run.folder.resolve(), f"{out}: is the run itself. Choose another --out.")
    require(not is_run(out) or _is_export(out), f"{out}: holds a run, not an export. Choose another --out.")


def unlisted_files(out: Path) -> list[str]:
    """The files of an export in `out` that has no listing. Some of them hold training captions, so none may stay."""
    if (out / LISTING).exists() or not _is_export(out):
        return []
    for names in _OLD_EXPORTS:
        if (out / names[0]).is_file() and (names[0] != "config.json" or is_run(out)):
            return [name for name in names if (out / name).is_file()]
    return []


def _is_export(folder: Path) -> bool:
    """Every export has a card, and no export has the weights of the last epoch."""
    return (folder / LISTING).exists() or ((folder / CARD).is_file() and not (folder / "last.safetensors").exists())
