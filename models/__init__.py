"""Decoders, search, and saving and loading a model. What is exported here serves to write a decoder of one's own."""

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
from .memory import Memory
from .pyramid import LARGE, HeadOptions, PyramidDecoder, Slots
from .recipes import BEST, TRANSFORMER_BEST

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
