"""Decoders, search, and saving and loading a model. What is exported here serves to write a decoder of one's own."""

from ..core.settings import Settings, setting
from ..core.store.loader import Features
from .checks import check_decoder
from .decoder import Decoder, Shapes, State
from .layers import AdditiveAttention, Dropout, Linear
from .memory import Memory

__all__ = [
    "AdditiveAttention",
    "Decoder",
    "Dropout",
    "Features",
    "Linear",
    "Memory",
    "Settings",
    "Shapes",
    "State",
    "check_decoder",
    "setting",
]
