"""The decoders' kernels, which are in `kernels.c`."""

import functools
from pathlib import Path

import torch

from ...native.compiler import Kernels, compile_kernels

_DEFINITIONS = {torch.float32: [], torch.bfloat16: ["-DBF16"]}
MAX_ON_STACK = 1 << 17  # the kernels keep a row's values, or an image's rows, on the stack


@functools.cache
def load_kernels(dtype: torch.dtype) -> Kernels | str:
    """The kernels, or why there are none."""
    if dtype not in _DEFINITIONS:
        return "they need fp32 or bf16"
    return compile_kernels(Path(__file__).with_name("kernels.c"), *_DEFINITIONS[dtype])
