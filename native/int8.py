"""Linear layers in 8-bit integers, for networks that are no longer trained."""

import functools
from pathlib import Path

import torch
from torch import Tensor, nn

from ..core.device import DTYPES, PRECISIONS, choose_precision, has_amx, precision_here, processor_flags
from ..core.errors import require, require_choice
from .compiler import Kernels, compile_kernels
from .products import AmxProduct, Avx2Product, OnednnProduct, Product, TorchProduct, VnniProduct
from .rounding import quantise_rows, rotate

INFERENCE_PRECISIONS = (*PRECISIONS, "int8")
FLOAT_TYPES = DTYPES | {"int8": torch.float32}  # of all that is not a linear layer
_MAX_ON_STACK = 1 << 15  # the kernels keep a row there
_NARROWEST = 64  # for a narrower layer, converting costs more than the product
_USUAL_WIDTH = 768


def has_native_int8(device: torch.device) -> bool:
    """Without these instructions, PyTorch multiplies integers far more slowly than floats."""
    return device.type == "cpu" and "avx2" in processor_flags()


def is_int8_fastest(device: torch.device) -> bool:
    """Without the kernels, converting takes back the gain. With AMX, only AMX itself beats bfloat16. With the AVX-512
    that came before VNNI, float32 is as fast.
    """
    flags = processor_flags()
    if not has_native_int8(device) or ("avx512f" in flags and "avx512_vnni" not in flags):
        return False
    product, kernels = choose_product(_USUAL_WIDTH)
    return product is AmxProduct if "amx_int8" in flags else kernels is not None


def choose_inference_precision(name: str, device: torch.device, *, suits_int8: bool = False) -> str:
    """`choose_precision`, and int8 where it is asked for. A network that `suits_int8` takes it where it is fastest."""
    require_choice("--precision", name, INFERENCE_PRECISIONS)
    if name == "auto" and suits_int8 and is_int8_fastest(device):
        return "int8"
    if name != "int8":
        return choose_precision(name, device)
    require(has_native_int8(device), "--precision int8: runs only on an x86 CPU with AVX2. Use --precision auto.")
    return name


def computing_precision(recorded: str, device: torch.device) -> str:
    """The precision at which this hardware continues what was computed at `recorded`."""
    if recorded == "int8":
        return recorded if has_native_int8(device) else "fp32"
    if device.type != "cpu" and recorded == "fp16":  # every accelerator has it
        return recorded
    return precision_here(recorded, device)


def is_worth_quantising(weight: Tensor) -> bool:
    return min(weight.shape) >= _NARROWEST


class Int8Linear(nn.Module):
    """`F.linear` in float32, with the product in int8.

    Each output channel and each row of the input has its own scale. One scale for a whole tensor would be ruined by a
    transformer's few very large activations, and would make a row's result depend on its batch.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None, *, gelu: bool = False) -> None:
        """With `gelu`, the result goes through GELU in its tanh form."""
        super().__init__()
        self.out_features, self.in_features = weight.shape
        product, kernels = choose_product(self.in_features)
        rotated = rotate(weight.detach())
        integers, scales = quantise_rows(rotated, limit_pairs=product.limit_pairs, group_norm=product.group_norm)
        bias = torch.zeros(len(weight)) if bias is None else bias.detach().float().contiguous()
        self.product = product(integers, scales[:, 0], bias, gelu, kernels)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] != self.in_features:
            raise RuntimeError(f"An input of {x.shape[-1]} channels does not fit a layer of {self.in_features}.")
        y = self.product(*self._quantise(x.reshape(-1, self.in_features)))
        return y.view(*x.shape[:-1], self.out_features)

    def _quantise(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Bytes [rows, in], each an int8 plus the product's `zero`, and a scale for each row."""
        if self.product.kernels is None:
            integers, scales = quantise_rows(rotate(x))
            return integers.view(torch.uint8) ^ self.product.zero, scales[:, 0]
        integers = torch.empty(x.shape, dtype=torch.uint8)
        scales = torch.empty(len(x))
        self.product.kernels("quantise", x.float().contiguous(), integers, scales, *x.shape, self.product.zero)
        return integers, scales


def choose_product(inputs: int) -> tuple[type[Product], Kernels | None]:
    """The fastest for this processor and this many input channels, and its kernels if they can be had."""
    flags = processor_flags()
    if "amx_int8" in flags and has_amx():
        products = [AmxProduct, TorchProduct]
    elif "avx512_vnni" in flags:
        products = [VnniProduct, TorchProduct]
    else:
        products = [OnednnProduct] if {"avx512f", "avx_vnni"} & flags else [Avx2Product, OnednnProduct]
    for product in products:
        fits = inputs % product.inputs_multiple == 0 and inputs <= _MAX_ON_STACK
        if fits and isinstance(kernels := _load_kernels(product.source), Kernels):
            return product, kernels
    return products[-1], None


@functools.cache
def _load_kernels(name: str) -> Kernels | str:
    return compile_kernels(Path(__file__).with_name(name))
