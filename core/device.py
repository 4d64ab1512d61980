"""The choice of device and precision."""

import functools
import os
import re
import shutil
import subprocess
import threading
from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch

from .console import notice
from .errors import CapError, require, require_choice

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
PRECISIONS = ("auto", *DTYPES)


def choose_device(name: str = "auto") -> torch.device:
    """CUDA, then MPS, then the CPU. Under torchrun each process takes its own GPU."""
    if name == "auto":
        _warn_of_unusable_gpu()
        usable = torch.cuda.is_available() and not _unusable_gpu()
        name = "cuda" if usable else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise CapError(f"--device {name}: unknown. Choose auto, cpu, mps, cuda or cuda:N.") from None
    require_choice("--device", device.type, ("cpu", "mps", "cuda"))
    missing = f"--device {name}: PyTorch finds no such device here. Leave the flag out, or use --device cpu."
    if device.type == "cuda":
        require(not _unusable_gpu(), f"--device {name}: {_unusable_gpu()}")
        index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
        require(index < torch.cuda.device_count(), missing)
        device = torch.device("cuda", index)
    require(device.type != "mps" or torch.backends.mps.is_available(), missing)
    return device


def device_name(device: torch.device) -> str:
    if device.type == "cpu":
        return "the CPU"
    return (
        f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" and _nvidia_gpu() else str(device)
    )


@functools.cache
def _nvidia_gpu() -> list[str]:
    """The first GPU's name, driver version and compute capability, as the driver's own tool gives them; or nothing."""
    if not (tool := shutil.which("nvidia-smi")):
        return []
    query = [tool, "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    found = re.match(r"(.+), (\d+)[\d.]*, (\d+\.\d+)", subprocess.run(query, capture_output=True, text=True).stdout)
    return list(found.groups()) if found else []


def _unusable_gpu() -> str:
    """If there is a GPU that this PyTorch cannot use: why, and what to install."""
    if not _nvidia_gpu() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return ""
    name, driver, capability = _nvidia_gpu()
    if not torch.cuda.is_available():
        cause = f"needs a newer driver than {driver}" if torch.version.cuda else "was built without CUDA"
    elif float(capability) < min((int(re.sub(r"\D", "", each)) / 10 for each in torch.cuda.get_arch_list()), default=0):
        cause = "has no code for so old a GPU"
    else:
        return ""
    build = "cu130" if int(driver) >= 580 and float(capability) >= 7.5 else "cu126"  # what CUDA 13 requires
    install = f"pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/{build}"
    return f"The {name} cannot be used: PyTorch {torch.__version__} {cause}. To use it: `{install}`"


@functools.cache
def _warn_of_unusable_gpu() -> None:
    if problem := _unusable_gpu():
        notice(problem)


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
    # Before torch 2.11, a weight that was first cast under `no_grad` would be reused without its gradient.
    cached = torch.__version__ >= "2.11"
    return (
        nullcontext() if precision == "fp32" else torch.autocast(device.type, DTYPES[precision], cache_enabled=cached)
    )


_streams: dict[tuple[int, str], torch.cuda.Stream] = {}


def stream_for(device: torch.device, role: str) -> torch.cuda.Stream:
    """The one CUDA stream of this device and role, such as "copying".

    `torch.cuda.Stream()` hands out 32 streams in turn, so a caller that made one for each epoch would come to share
    another role's.
    """
    key = (device.index or 0, role)
    if key not in _streams:
        _streams.setdefault(key, torch.cuda.Stream(device))
    return _streams[key]


def _seed_of(keys: tuple[int, ...]) -> int:
    return int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0])


def random_generator(device: torch.device, *keys: int) -> torch.Generator:
    """A generator of the caller's own, with the numbers that `seeded` gives for these keys. No thread shares it."""
    return torch.Generator(device).manual_seed(_seed_of(keys))


_global_generators = threading.RLock()


@contextmanager
def seeded(device: torch.device, *keys: int) -> Generator[None]:
    """Makes PyTorch's global random numbers depend on `keys` alone, and afterwards puts them back as they were.

    Threads take turns in these blocks. Code that can pass a generator should take a `random_generator` instead.
    """
    seed = _seed_of(keys)
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index or 0])
    on_mps = device.type == "mps"
    with _global_generators, torch.random.fork_rng([device], device_type="mps") if on_mps else nullcontext():
        states = [generator.get_state() for generator in generators]
        try:
            for generator in generators:
                generator.manual_seed(seed)
            if on_mps:
                torch.mps.manual_seed(seed)
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
