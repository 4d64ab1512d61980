"""Compiles and calls `kernels.c`. Without a C compiler there are no kernels, and the plain functions run."""

import ctypes
import functools
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from ...core.files import cache_folder, digest

_SOURCE = Path(__file__).with_name("kernels.c")
_FLAGS = ["-O3", "-march=native", "-fopenmp", "-fno-math-errno", "-fno-trapping-math", "-shared", "-fPIC"]
_TYPE_FLAGS = {torch.float32: [], torch.bfloat16: ["-DBF16"]}
MOST_ON_STACK = 1 << 17  # the kernels keep a row's values, or an image's rows, on the stack


class Kernels:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        library.doubled_exponentials.restype = ctypes.c_int64

    def __call__(self, name: str, *arguments: Tensor | int | float) -> int:
        """Tensors must be contiguous, and of the types that the kernel declares."""
        return getattr(self._library, name)(*map(_to_c, arguments))


def _to_c(value: Tensor | int | float) -> object:
    if isinstance(value, Tensor):
        assert value.is_contiguous()
        return ctypes.c_void_p(value.data_ptr())
    return ctypes.c_float(value) if isinstance(value, float) else ctypes.c_int64(value)


@functools.cache
def load_kernels(dtype: torch.dtype) -> Kernels | str:
    """The kernels, or why there are none."""
    compiler = shutil.which(os.environ.get("CC", "cc"))
    if sys.platform != "linux" or not compiler:  # only on Linux does the library share PyTorch's OpenMP threads
        return "they need Linux and a C compiler"
    if dtype not in _TYPE_FLAGS:
        return "they need fp32 or bf16"
    flags = _FLAGS + _TYPE_FLAGS[dtype] + (["-mprefer-vector-width=512"] if platform.machine() == "x86_64" else [])
    try:
        # A cluster's machines share a home folder, but not an instruction set.
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next((line for line in lines if line.startswith(("flags", "Features"))), "")
        path = cache_folder() / f"kernels-{digest([_SOURCE.read_text(), flags, processor])}.so"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                built = Path(folder) / path.name
                command = [compiler, *flags, str(_SOURCE), "-o", str(built), "-lm"]
                subprocess.run(command, check=True, capture_output=True, timeout=120)
                os.replace(built, path)
        return Kernels(ctypes.CDLL(str(path)))
    except subprocess.CalledProcessError as error:
        return f"{compiler} failed: {error.stderr.decode(errors='replace').strip()[-500:]}"
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
