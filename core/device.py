"""The choice of device and precision, and a device's streams and random numbers."""

import functools
import os
import threading
from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch

from .console import warn
from .errors import CapError, require, require_choice
from .gpus import explain_unusable_gpu

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
PRECISIONS = ("auto", *DTYPES)


def choose_device(name: str = "auto") -> torch.device:
    """For `auto`: the first usable CUDA device, then MPS, then the CPU. Under torchrun each process has its own GPU."""
    if name == "auto":
        return _best_device()
    try:
        device = torch.device(name)
    except RuntimeError:
        raise CapError(f"--device {name}: unknown. Choose auto, cpu, mps, cuda or cuda:N.") from None
    require_choice("--device", device.type, ("cpu", "mps", "cuda"))
    missing = f"--device {name}: PyTorch finds no such device here. Leave the flag out, or use --device cpu."
    if device.type == "cuda":
        index = _default_gpu() if device.index is None else device.index
        problem = explain_unusable_gpu(index)
        require(not problem, f"--device {name}: {problem}")
        require(index < torch.cuda.device_count(), missing)
        return torch.device("cuda", index)
    require(device.type != "mps" or torch.backends.mps.is_available(), missing)
    return device


def _best_device() -> torch.device:
    if problem := explain_unusable_gpu(_default_gpu()):
        _warn_once(problem)
    elif torch.cuda.is_available():
        return choose_device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def _default_gpu() -> int:
    if "LOCAL_RANK" in os.environ:
        return int(os.environ["LOCAL_RANK"])
    return next((index for index in range(torch.cuda.device_count()) if not explain_unusable_gpu(index)), 0)


@functools.cache
def _warn_once(message: str) -> None:
    warn(message)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return "the CPU" if device.type == "cpu" else str(device)


@functools.cache
def processor_flags() -> frozenset[str]:
    """The CPU's instruction sets."""
    if hasattr(torch.cpu, "get_capabilities"):
        return frozenset(name for name, value in torch.cpu.get_capabilities().items() if value is True)
    listing = Path("/proc/cpuinfo")  # for PyTorch 2.10, on Linux
    lines = listing.read_text().splitlines() if listing.exists() else []
    return frozenset(flag for line in lines if line.startswith(("flags", "Features")) for flag in line.split())


def has_amx() -> bool:
    """Whether this process may use the processor's matrix tiles. Linux grants them only on request."""
    return {"amx_int8", "amx_bf16"} <= processor_flags() and torch.cpu._init_amx()


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and not processor_flags().isdisjoint(("avx512_bf16", "amx_tile"))


def choose_precision(name: str, device: torch.device) -> str:
    """Turns `auto` into bf16 where the hardware has it, else fp16 on CUDA, else fp32."""
    require_choice("--precision", name, PRECISIONS)
    if name != "auto":
        return name
    if has_native_bfloat16(device):
        return "bf16"
    return "fp16" if device.type == "cuda" else "fp32"


def precision_here(trained: str, device: torch.device) -> str:
    """The precision that a model was trained at, if this hardware is as quick at it; else float32."""
    return trained if trained == choose_precision("auto", device) else "fp32"


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    if precision == "fp32":
        return nullcontext()
    # Before torch 2.11, a weight that was first cast under `no_grad` would be reused without its gradient.
    return torch.autocast(device.type, DTYPES[precision], cache_enabled=torch.__version__ >= "2.11")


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


random_state_lock = threading.RLock()  # held by the thread that is using PyTorch's global generators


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
    with random_state_lock, torch.random.fork_rng([device], device_type="mps") if on_mps else nullcontext():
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
