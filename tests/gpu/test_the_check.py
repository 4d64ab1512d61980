"""`make gpu-check` itself, on the CPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_it_passes_with_only_the_packages_of_a_stock_image(tmp_path):
    out = tmp_path / "check.json"
    options = ["--device", "cpu", "--stock", "--out", out]
    done = subprocess.run([sys.executable, ROOT / "benchmarks/gpu_check.py", *options], capture_output=True, text=True)
    assert done.returncode == 0, out.read_text() if out.exists() else done.stderr
    results = json.loads(out.read_text())
    assert results["stood_in"].keys() == {"deflate", "imagehash", "scipy.cluster.hierarchy"}
    assert results["han"]["skipped"] == {"the HTTP test needs starlette": 1}
    assert "cramjam" in next(iter(results["compression"]["skipped"]))
    assert results["han"]["passed"] >= 3
    assert results["vlm"]["passed"] >= 5
    assert all(results[part]["figures"] for part in ("speed", "decoders", "loader"))
