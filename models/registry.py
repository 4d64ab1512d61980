"""Decoders by name, ours or the user's own."""

import importlib.util
import sys
from pathlib import Path

from ..core.errors import CapError, require, some
from ..core.files import digest
from .cnn import Cnn
from .decoder import Decoder
from .han.model import Han, UpDown
from .nic import Nic
from .transformer import Transformer

DECODERS: dict[str, type[Decoder]] = {"han": Han, "cnn": Cnn, "updown": UpDown, "nic": Nic, "transformer": Transformer}

DecoderName = str | type[Decoder]


def find_decoder(name: DecoderName) -> type[Decoder]:
    """Takes a name from the table, `FILE.py:CLASS` (which runs that file), or the class itself."""
    if not isinstance(name, str):
        return name
    if name in DECODERS:
        return DECODERS[name]
    file, _, attribute = name.rpartition(":")
    require(
        file.endswith(".py"), f"{name}: no such model. Choose from {some(DECODERS)}, or name your own as FILE.py:CLASS."
    )
    path = Path(file).resolve()
    require(path.is_file(), f"{file}: no such file. Name your decoder as FILE.py:CLASS.")
    key = f"_cap_decoder_{digest([str(path), path.stat().st_mtime_ns])}"
    if key not in sys.modules:
        spec = importlib.util.spec_from_file_location(key, path)
        assert spec and spec.loader
        sys.modules[key] = importlib.util.module_from_spec(spec)  # dataclasses look their module up
        sys.path.append(str(path.parent))
        try:
            spec.loader.exec_module(sys.modules[key])
        except BaseException:
            del sys.modules[key]
            raise
    found = getattr(sys.modules[key], attribute, None)
    if not (isinstance(found, type) and issubclass(found, Decoder)):
        raise CapError(f"{file}: has no class {attribute} that derives from cap.models.Decoder.")
    return found


def name_of(decoder: type[Decoder]) -> str:
    return next((name for name, each in DECODERS.items() if each is decoder), decoder.__name__)
