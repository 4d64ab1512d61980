"""A program that loads a captioner keeps its own settings."""

import ctypes
import logging
import os
import random
import signal
import sys
import warnings

import numpy as np
import torch
from PIL import Image, ImageFile

from cap.infer import Captioner


def process_settings():
    return {
        "environment": dict(os.environ),
        "path": list(sys.path),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "warnings": list(warnings.filters),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "random": (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        "torch": (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_float32_matmul_precision()),
        "cudnn": (torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic),
        "pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES),
    }


def test_loading_and_captioning_change_nothing(tiny_run, tiny_scenes, monkeypatch):
    opened, load_library = [], ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name, *rest, **named: opened.append(name) or load_library(name))
    monkeypatch.delenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", raising=False)
    before = process_settings()
    assert Captioner.load(tiny_run).caption(tiny_scenes / "images/00001.png")
    assert process_settings() == before
    assert None not in opened  # the C library, whose allocator the command tunes
