"""Greedy captions of a folder by SmolVLM-256M: cap against transformers, llama.cpp and OpenVINO.

It needs `llama-server` on the PATH, and in OPENVINO_PYTHON a Python with optimum-intel and transformers 4.57. Every
side sees one view, and has the same tuned weights.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import vlm_whole
import workload as w
from vlm import MODEL
from workload import Workload

from cap.cli.process import tune_process
from cap.core.device import DTYPES
from cap.export import ExportSettings, export
from cap.export.programs import with_llama
from cap.infer import Captioner
from cap.trained.run import Run
from cap.vision.backbones.vlm.checkpoint import PREFIX, VlmCheckpoint
from cap.vision.weights import WEIGHTS_FILE, WeightsSource

IMAGES = 16
LLAMA_IMAGES = 2  # it takes them one at a time, and many seconds for each
TRAINING_IMAGES = 16  # enough for the model to learn short answers


def _rate(caption: Callable[[Sequence[Path]], object], paths: Sequence[Path]) -> float:
    caption(paths[:1])
    return len(paths) / w.seconds(lambda: caption(paths))


def ours(run: Path, paths: Sequence[Path]) -> float:
    tune_process()
    return _rate(Captioner.load(run, beam=1, no_loop=0, device="cpu").caption, paths)


def llama_cpp(run: Run, folder: Path, paths: Sequence[Path]) -> float:
    export(run, folder, ExportSettings(format="gguf", precision="int8"))
    captioner = with_llama.Captioner(folder)
    try:
        return _rate(lambda some: [captioner.caption(path) for path in some], paths)
    finally:
        captioner.close()


def write_merged(run: Run, folder: Path) -> Path:
    """The merged weights among the published model's own files, which either version of transformers reads."""
    export(run, folder / "merged", ExportSettings(format="merged"))
    model = folder / "published"
    model.mkdir()
    VlmCheckpoint(WeightsSource(PREFIX + MODEL, None)).save(model)
    shutil.move(folder / "merged" / WEIGHTS_FILE, model / WEIGHTS_FILE)
    return model


def through(python: str, engine: str, model: Path, run: Run, paths: Sequence[Path]) -> float:
    script = Path(__file__).with_name("vlm_caption_peers.py")
    settings = run.config.options["prompt"], str(run.config.training.max_words)
    said = subprocess.check_output([python, script, engine, model, *settings, *paths], text=True)
    print(said, file=sys.stderr)
    return float(said.split()[-1])


def compare(load: Workload) -> dict[str, float]:
    """Images a second, without loading. Each side has a process of its own."""
    python = os.environ.get("OPENVINO_PYTHON") or sys.exit("Set OPENVINO_PYTHON to a Python that has optimum-intel.")
    run = Run(vlm_whole.ours(load, vlm_whole.distinct_images(load, TRAINING_IMAGES), "captioning"))
    model = write_merged(run, load.folder)
    paths = (load.images * IMAGES)[:IMAGES]
    dtype = str(DTYPES[load.precision]).removeprefix("torch.")
    peers = {
        "openvino": through(python, "openvino", model, run, paths),
        "transformers": through(sys.executable, dtype, model, run, paths),
        "llama_cpp": llama_cpp(run, load.folder / "gguf", paths[:LLAMA_IMAGES]),
    }
    rates = {"ours": w.apart(ours, run.folder, paths), "peer": max(peers.values())}
    return rates | {"ratio": rates["ours"] / rates["peer"]} | peers
