"""The choice of device and precision."""

import ctypes
import functools
import os
import platform
from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch

from .errors import CapError, require, require_choice

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
PRECISIONS = ("auto", *DTYPES)


def choose_device(name: str = "auto") -> torch.device:
    """CUDA, then MPS, then the CPU. Under torchrun each process takes its own GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise CapError(f"--device {name}: unknown. Choose auto, cpu, mps, cuda or cuda:N.") from None
    require_choice("--device", device.type, ("cpu", "mps", "cuda"))
    missing = f"--device {name}: PyTorch finds no such device here. Leave the flag out, or use --device cpu."
    if device.type == "cuda":
        index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
        require(index < torch.cuda.device_count(), missing)
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
    require(device.type != "mps" or torch.backends.mps.is_available(), missing)
    _keep_freed_memory()
    # oneDNN compiles a kernel for each shape of product, and training with validation needs more than its usual 1,024.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "4096")
    return device


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def choose_precision(name: str, device: torch.device) -> str:
    """Turns `auto` into bf16 where the hardware has it, else fp16 on CUDA, else fp32."""
    require_choice("--precision", name, PRECISIONS)
    if name != "auto":
        return name
    return "bf16" if has_native_bfloat16(device) else "fp16" if device.type == "cuda" else "fp32"


def precision_here(trained: str, device: torch.device) -> str:
    """The precision that a model was trained at, if this hardware is as quick at it; else float32."""
    return trained if trained == choose_precision("auto", device) else "fp32"


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    return nullcontext() if precision == "fp32" else torch.autocast(device.type, DTYPES[precision])


@contextmanager
def seeded(device: torch.device, *keys: int) -> Generator[None]:
    """Random numbers that depend on `keys` alone. Afterwards the caller's own go on from where they were."""
    seed = int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0])
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index or 0])
    elif device.type == "mps":
        generators.append(torch.mps._get_default_mps_generator())
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


@functools.cache
def _keep_freed_memory() -> None:
    """glibc gives large blocks back to the system at once, so every batch would pay for its pages again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(mmap_threshold, 1 << 30)
        mallopt(trim_threshold, (1 << 31) - 1)
