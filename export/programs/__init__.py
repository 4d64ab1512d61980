"""The programs that exports carry as `caption.py`. They run without cap, and all but one on Python 3.10.

A program may import a file of cap's that needs no more than it does, as `from ..folder.file import name`. That file
is shipped beside it, so cap and its exports share one way to prepare an image and one rule against loops.
"""

import re
import shutil
from collections.abc import Sequence
from importlib.util import resolve_name
from pathlib import Path

from ...core.files import write_json

PROGRAM = "caption.py"

_PACKAGE_ROOT = Path(__file__).parents[2]
_RELATIVE_IMPORT = re.compile(r"\bfrom (\.[\w.]+) import ")
_REQUIREMENTS = ("numpy>=1.26", "pillow>=11")
_TRANSFORMERS_JS = {"@huggingface/transformers": "^4.3.2"}


def ship_program(name: str, folder: Path, requirements: Sequence[str] = ()) -> None:
    """Writes the program of this name, the files that it imports, and `requirements.txt`."""
    _copy_module(f"{__name__}.{name}", folder / PROGRAM)
    lines = sorted([*_REQUIREMENTS, *requirements])
    (folder / "requirements.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8")


def ship_script(folder: Path) -> None:
    """Writes `caption.js`, the program for transformers.js, the file that it imports, and `package.json`."""
    for source, name in (("with_transformers.js", "caption.js"), ("one_view.js", "cap_one_view.js")):
        shutil.copyfile(Path(__file__).with_name(source), folder / name)
    write_json(folder / "package.json", {"private": True, "type": "module", "dependencies": _TRANSFORMERS_JS})


def _copy_module(module: str, target: Path) -> None:
    def copy_import(match: re.Match[str]) -> str:
        imported = resolve_name(match[1], module.rpartition(".")[0])
        name = "cap_" + imported.rpartition(".")[2]  # so that it hides no module of the user's
        _copy_module(imported, target.with_name(f"{name}.py"))
        return f"from {name} import "

    source = _PACKAGE_ROOT.joinpath(*module.split(".")[1:]).with_suffix(".py").read_text("utf-8")
    target.write_text(_RELATIVE_IMPORT.sub(copy_import, source), "utf-8")
