"""Decoders by name, ours or the user's own."""

from pathlib import Path

from ..core.errors import CapError, require, some
from ..core.own_code import import_file
from .aoa import Aoa
from .cnn import Cnn
from .decoder import Decoder
from .han.model import Han, UpDown
from .m2 import M2
from .nic import Nic
from .transformer import Transformer
from .vlm.model import Vlm

DECODERS: dict[str, type[Decoder]] = {
    "han": Han,
    "cnn": Cnn,
    "updown": UpDown,
    "nic": Nic,
    "transformer": Transformer,
    "aoa": Aoa,
    "m2": M2,
    "vlm": Vlm,
}

DecoderName = str | type[Decoder]


def find_decoder(name: DecoderName) -> type[Decoder]:
    """Takes a name from the table, `FILE.py:CLASS` (which runs that file), or the class itself."""
    if not isinstance(name, str):
        return name
    if name in DECODERS:
        return DECODERS[name]
    file, _, attribute = name.rpartition(":")
    require(
        file.endswith(".py"),
        f"{name}: no such model. Choose from {some(DECODERS, len(DECODERS))}, or name your own as FILE.py:CLASS.",
    )
    found = getattr(import_file(Path(file)), attribute, None)
    if not (isinstance(found, type) and issubclass(found, Decoder)):
        raise CapError(f"{file}: has no class {attribute} that derives from cap.models.Decoder.")
    return found


def name_of(decoder: type[Decoder]) -> str:
    return next((name for name, each in DECODERS.items() if each is decoder), decoder.__name__)
