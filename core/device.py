"""The choice of device and precision."""

import functools
import os
from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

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
    require(device.type != "mps" or torch.backends.mps.is_available(), missing)
    return device


@functools.cache
def processor_flags() -> frozenset[str]:
    """The CPU's instruction sets."""
    if hasattr(torch.cpu, "get_capabilities"):
        return frozenset(name for name, value in torch.cpu.get_capabilities().items() if value is True)
    listing = Path("/proc/cpuinfo")  # for PyTorch 2.10, on Linux
    lines = listing.read_text().splitlines() if listing.exists() else []
    return frozenset(flag for line in lines if line.startswith(("flags", "Features")) for flag in line.split())


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and not processor_flags().isdisjoint(("avx512_bf16", "amx_tile"))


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
    states = [generator.get_state() for generator in generators]
    with torch.random.fork_rng([device], device_type="mps") if device.type == "mps" else nullcontext():
        try:
            for generator in generators:
                generator.manual_seed(seed)
            if device.type == "mps":
                torch.mps.manual_seed(seed)
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
