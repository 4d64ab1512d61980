"""Decoders by name, ours or the user's own, and the tokenizers that their runs save."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..core.errors import CapError, require, short_list
from ..core.own_code import import_file
from ..text.tokenizers import TOKENIZERS, Tokenizer
from .decoder import Decoder
from .light.aoa import Aoa
from .light.cnn import Cnn
from .light.han.model import Han, UpDown
from .light.m2 import M2
from .light.nic import Nic
from .light.transformer import Transformer
from .pretrained.model import Vlm
from .pretrained.tokenizer import PretrainedTokens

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
        f"{name}: no such model. Choose from {short_list(DECODERS, len(DECODERS))}, or name your own as FILE.py:CLASS.",
    )
    found = getattr(import_file(Path(file)), attribute, None)
    if not (isinstance(found, type) and issubclass(found, Decoder)):
        raise CapError(f"{file}: has no class {attribute} that derives from cap.models.Decoder.")
    return found


def name_of(decoder: type[Decoder]) -> str:
    return next((name for name, known in DECODERS.items() if known is decoder), decoder.__name__)


def tokenizer_from_json(value: Mapping[str, Any]) -> Tokenizer:
    """Rebuilds the tokenizer that a run saved: one that cap fitted, or a pretrained decoder's own."""
    kinds = TOKENIZERS | {PretrainedTokens.name: PretrainedTokens}
    return kinds[value["tokenizer"]].from_json(value)
