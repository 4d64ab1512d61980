"""Running an export's programs as their users would."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

NODE_MODULES = Path(__file__).parents[1] / ".tools/node_modules"  # .ci/run installs them

needs_llama = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp")
needs_node = pytest.mark.skipif(not (shutil.which("node") and NODE_MODULES.exists()), reason="needs transformers.js")

_WITHOUT_TORCH = """
import runpy, sys
sys.modules.update(torch=None, transformers=None, cap=None)
del sys.argv[0]
sys.path.insert(0, sys.argv[0])
runpy.run_path(sys.argv[0] + "/caption.py", run_name="__main__")
"""


def run_without_torch(folder, *arguments):
    return subprocess.run([sys.executable, "-c", _WITHOUT_TORCH, folder, *arguments], capture_output=True, text=True)


def run_node(*arguments):
    """Runs a script under the current folder."""
    if not Path("node_modules").exists():
        Path("node_modules").symlink_to(NODE_MODULES)
    return subprocess.run(["node", *arguments], capture_output=True, text=True)


def captions_in(done):
    """As they were before the program spelled out their control characters."""
    assert done.stdout, done.stderr
    printed = [line.partition("\t")[2] for line in done.stdout.rstrip("\n").split("\n")]
    return [re.sub(r"\\x(..)", lambda code: chr(int(code[1], 16)), caption) for caption in printed]
