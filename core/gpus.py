"""Why PyTorch cannot use an NVIDIA GPU, and what to install."""

import functools
import os
import re
import shutil
import subprocess
from dataclasses import dataclass

import torch

_CUDA_13_DRIVER = 580
_CUDA_13_CAPABILITY = 75  # the oldest GPUs that CUDA 13 has code for
_BLACKWELL_CAPABILITY = 100  # the first that CUDA 12.6 has no code for


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # as in `sm_86`
    driver: int | None = None


@functools.cache
def list_gpus() -> list[Gpu]:
    """As the driver's own tool gives them, which works even where PyTorch finds none."""
    tool = shutil.which("nvidia-smi")
    if not tool:
        return []
    query = [tool, "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True).stdout
    rows = re.findall(r"^(.+), (\d+)[\d.]*, (\d+)\.(\d)", listing, re.MULTILINE)
    return [Gpu(name, int(major + minor), int(driver)) for name, driver, major, minor in rows]


def explain_unusable_gpu(index: int) -> str:
    """A message if CUDA device `index` exists and this PyTorch cannot use it, and otherwise the empty string."""
    if torch.cuda.is_available():
        if torch.version.hip or index >= torch.cuda.device_count():
            return ""
        major, minor = torch.cuda.get_device_capability(index)
        capability = 10 * major + minor
        if _has_code_for(capability):
            return ""
        driver = next((gpu.driver for gpu in list_gpus()), None)
        return _advise(Gpu(torch.cuda.get_device_name(index), capability, driver), "has no code for it")
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not list_gpus():
        return ""
    gpu = max(list_gpus(), key=lambda gpu: gpu.capability)
    return _advise(gpu, f"needs a newer driver than {gpu.driver}" if torch.version.cuda else "was built without CUDA")


def _has_code_for(capability: int) -> bool:
    """Machine code (`sm`) runs on later GPUs of its generation, and PTX (`compute`) on all later ones."""
    builds = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    return not builds or any(
        int(built) <= capability and (kind == "compute" or int(built) // 10 == capability // 10)
        for kind, built in builds
    )


def _advise(gpu: Gpu, cause: str) -> str:
    problem = f"The {gpu.name} cannot be used: PyTorch {torch.__version__} {cause}."
    old_driver = gpu.driver is not None and gpu.driver < _CUDA_13_DRIVER
    if gpu.capability < _CUDA_13_CAPABILITY or (old_driver and gpu.capability < _BLACKWELL_CAPABILITY):
        return f"{problem} To use it: `{_install_command('cu126')}`"
    if not old_driver:
        return f"{problem} To use it: `{_install_command('cu130')}`"
    update = f"{problem} Update NVIDIA's driver to {_CUDA_13_DRIVER} or later"
    has_cuda_13 = (torch.version.cuda or "").startswith("13.")
    return f"{update}." if has_cuda_13 else f"{update}, and then: `{_install_command('cu130')}`"


def _install_command(build: str) -> str:
    return f"pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/{build}"
