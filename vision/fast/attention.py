"""Changes how a library's network computes attention, where PyTorch's fused kernel is slow or wrong."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from ...core.device import has_amx, processor_flags
from ...native.attention import fused_attention

_MAX_PAIRS = 2048 * 2048  # of queries and keys: the fused kernel never holds all their scores at once


def fast_attention(device: torch.device, precision: str) -> AbstractContextManager[object]:
    """PyTorch's fused CPU kernel uses bfloat16 instructions only with AMX, and not for int8's float32 inputs."""
    if device.type == "mps":
        return _ContiguousAttention()
    is_slow = precision == "int8" or (precision == "bf16" and not has_amx())
    helps = is_slow and device.type == "cpu" and "avx512_bf16" in processor_flags()
    return _Bfloat16Attention() if helps else nullcontext()


class _ContiguousAttention(TorchFunctionMode):
    """On MPS, PyTorch 2.10 and 2.11 give wrong results for inputs that are not contiguous."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.scaled_dot_product_attention:
            args = [value.contiguous() if isinstance(value, torch.Tensor) else value for value in args]
        return func(*args, **(kwargs or {}))


class _Bfloat16Attention(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention and len(args) == 3 and kwargs.get("attn_mask") is None:
            query, key, value = args
            simple = not any(kwargs.get(option) for option in ("dropout_p", "is_causal", "enable_gqa"))
            scale = kwargs.get("scale") or query.shape[-1] ** -0.5
            if simple and (attended := fused_attention(query, key, value, scale)) is not None:
                return attended
            if simple and query.dtype == torch.bfloat16 and query.shape[-2] * key.shape[-2] <= _MAX_PAIRS:
                scores = (query.contiguous() * scale) @ key.contiguous().transpose(-2, -1)
                return scores.softmax(-1) @ value.contiguous()
        return func(*args, **kwargs)
