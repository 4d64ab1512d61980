"""The decoder interface, the decoders and search. The names here serve to write a decoder of your own."""

from ..core.settings import Settings, setting
from ..core.store.loader import Features
from .captions import Captions
from .checks import check_decoder
from .decoder import Decoder, Shapes, State, unroll
from .layers import (
    AdditiveAttention,
    Dropout,
    Embedding,
    Linear,
    attend,
    attend_to_cache,
    attend_to_earlier,
    attention_weights,
    keys_and_values,
    lstm_cell,
    sinusoids,
    word_output,
)
from .light.pyramid import LARGE, HeadOptions, PyramidDecoder, Slots
from .light.recipes import BEST, TRANSFORMER_BEST
from .memory import Memory

__all__ = [
    "BEST",
    "LARGE",
    "TRANSFORMER_BEST",
    "AdditiveAttention",
    "Captions",
    "Decoder",
    "Dropout",
    "Embedding",
    "Features",
    "HeadOptions",
    "Linear",
    "Memory",
    "PyramidDecoder",
    "Settings",
    "Shapes",
    "Slots",
    "State",
    "attend",
    "attend_to_cache",
    "attend_to_earlier",
    "attention_weights",
    "check_decoder",
    "keys_and_values",
    "lstm_cell",
    "setting",
    "sinusoids",
    "unroll",
    "word_output",
]
