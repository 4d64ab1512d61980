"""Compiles and calls a file of C. Without a compiler there are no kernels, and the plain functions run."""

import ctypes
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from torch import Tensor

from ..core.files import cache_folder, digest

_FLAGS = ["-O3", "-march=native", "-fopenmp", "-fno-math-errno", "-fno-trapping-math", "-shared", "-fPIC"]


class Kernels:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def __call__(self, name: str, *arguments: Tensor | int | float) -> int:
        """Tensors must be contiguous, and of the types that the kernel declares."""
        function = getattr(self._library, name)
        function.restype = ctypes.c_int64
        return function(*map(_to_c, arguments))


def _to_c(value: Tensor | int | float) -> object:
    if isinstance(value, Tensor):
        assert value.is_contiguous()
        return ctypes.c_void_p(value.data_ptr())
    return ctypes.c_float(value) if isinstance(value, float) else ctypes.c_int64(value)


def compile_kernels(source: Path, *definitions: str) -> Kernels | str:
    """The kernels, or why there are none."""
    compiler = shutil.which(os.environ.get("CC", "cc"))
    if sys.platform != "linux" or not compiler:  # only on Linux does the library share PyTorch's OpenMP threads
        return "they need Linux and a C compiler"
    flags = [*_FLAGS, *definitions] + (["-mprefer-vector-width=512"] if platform.machine() == "x86_64" else [])
    try:
        # A cluster's machines share a home folder, but not an instruction set.
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next((line for line in lines if line.startswith(("flags", "Features"))), "")
        texts = [file.read_text() for file in (source, *sorted(source.parent.glob("*.[ch]")))]
        path = cache_folder() / f"kernels-{digest([texts, flags, processor])}.so"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                built = Path(folder) / path.name
                command = [compiler, *flags, str(source), "-o", str(built), "-lm"]
                subprocess.run(command, check=True, capture_output=True, timeout=120)
                os.replace(built, path)
        return Kernels(ctypes.CDLL(str(path)))
    except subprocess.CalledProcessError as error:
        return f"{compiler} failed: {error.stderr.decode(errors='replace').strip()[-500:]}"
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
