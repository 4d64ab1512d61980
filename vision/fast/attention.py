"""Changes how a library's network computes attention, where PyTorch's fused kernel is slow or wrong."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from ...core.device import processor_flags

_MAX_PAIRS = 2048 * 2048  # of queries and keys: the fused kernel never holds all their scores at once


def fast_attention(device: torch.device, precision: str) -> AbstractContextManager[object]:
    """The fused CPU kernel uses bfloat16 instructions only with AMX; plain products use AVX-512's too."""
    if device.type == "mps":
        return _ContiguousAttention()
    on_cpu = device.type == "cpu" and precision == "bf16"
    helps = on_cpu and "avx512_bf16" in processor_flags() and "amx_tile" not in processor_flags()
    return _PlainAttention() if helps else nullcontext()


class _ContiguousAttention(TorchFunctionMode):
    """On MPS, PyTorch 2.10 and 2.11 give wrong results for inputs that are not contiguous."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.scaled_dot_product_attention:
            args = [value.contiguous() if isinstance(value, torch.Tensor) else value for value in args]
        return func(*args, **(kwargs or {}))


class _PlainAttention(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention and len(args) == 3 and kwargs.get("attn_mask") is None:
            query, key, value = args
            simple = not any(kwargs.get(option) for option in ("dropout_p", "is_causal", "enable_gqa"))
            if simple and query.shape[-2] * key.shape[-2] <= _MAX_PAIRS:
                scale = kwargs.get("scale") or query.shape[-1] ** -0.5
                scores = (query.contiguous() * scale) @ key.contiguous().transpose(-2, -1)
                return scores.softmax(-1) @ value.contiguous()
        return func(*args, **kwargs)
