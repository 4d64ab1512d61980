"""Importing a Python file that the user names."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from .errors import require
from .files import digest


def import_file(file: Path) -> ModuleType:
    """Runs the file, unless it has run since it last changed. Meanwhile it can import the files beside it."""
    path = file.resolve()
    require(path.is_file(), f"{file}: no such file. Check the path before the colon.")
    name = f"_cap_own_{digest([str(path), path.stat().st_mtime_ns])}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)  # dataclasses look their module up
        sys.path.append(str(path.parent))  # it stays, for imports inside the file's functions
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
