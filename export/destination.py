"""The folder that an export goes into, and the exports that cap 0.1.0 left in one."""

from pathlib import Path

from ..core.errors import require
from ..core.outputs import LISTING
from ..trained.files import LAST, VOCABULARY, is_run
from ..trained.run import Run
from .card import CARD

# cap 0.1.0 wrote no listing. These are the files of each of its formats, under a name that only that format has.
_OLD_EXPORTS = {
    "captioner.json": ["caption.py", "requirements.txt"]
    + [f"{graph}.onnx{data}" for graph in ("backbone", "detector", "encoder", "step") for data in ("", ".data")],
    "adapter_config.json": ["adapter_model.safetensors", "prompt.txt"],
    "vocabulary.json": ["config.json", "log.jsonl", "backbone/*", "detector/*"]
    + [f"{name}.safetensors" for name in ("model", "concepts", "references", "retrieved")],
}


def check_destination(out: Path, run: Run) -> None:
    """Not even `--overwrite` replaces a trained run."""
    require(out.resolve() != run.folder.resolve(), f"{out}: is the run itself. Choose another --out.")
    if is_run(out) and (out / VOCABULARY).exists():
        is_export = ((out / CARD).exists() or (out / LISTING).exists()) and not (out / LAST).exists()
        require(is_export, f"{out}: holds a run, not an export. Choose another --out.")


def unlisted_files(out: Path) -> list[str]:
    """The files of an export in `out` that has no listing. Some of them hold training captions, so none may stay."""
    card = out / CARD
    if (out / LISTING).exists() or not card.is_file() or b"# Image captioner" not in card.read_bytes():
        return []
    patterns = []
    for mark, others in _OLD_EXPORTS.items():
        if (out / mark).exists():
            patterns += [mark, *others]
    return [path.relative_to(out).as_posix() for pattern in patterns for path in out.glob(pattern) if path.is_file()]
