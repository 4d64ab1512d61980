"""An environment with only the packages of a stock PyTorch image, linked from those that are installed here."""

import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PACKAGES = (
    *("torch", "torchvision", "transformers", "peft", "timm", "h5py", "typer"),
    *("pytest", "hypothesis", "psutil", "filelock", "rich", "pyarrow", "onnx"),
)


def with_dependencies(names: tuple[str, ...]) -> list[metadata.Distribution]:
    found = {}
    seen = set()
    waiting = [(name, "") for name in names]
    while waiting:
        name, extra = waiting.pop()
        if (name, extra) in seen:
            continue
        seen.add((name, extra))
        found[name] = metadata.distribution(name)
        for needed in map(Requirement, found[name].requires or ()):
            if not needed.marker or needed.marker.evaluate({"extra": extra}):
                waiting += [(canonicalize_name(needed.name), extra) for extra in ("", *needed.extras)]
    return list(found.values())


def make_environment(folder: Path) -> Path:
    """Returns its Python."""
    venv.create(folder, symlinks=True)
    paths = sysconfig.get_paths("venv", {"base": str(folder), "platbase": str(folder)})
    for package in with_dependencies(PACKAGES):
        for name in {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}:
            link = Path(paths["purelib"], name)
            if not link.is_symlink():
                link.symlink_to(str(package.locate_file(name)))
    return Path(paths["scripts"], "python")
