"""Greedy captions of a folder by SmolVLM-256M: cap against transformers, llama.cpp and OpenVINO.

It needs optimum-intel, and `llama-server` on the PATH. Every side sees one view, and has the same tuned weights.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import vlm_whole
import workload as w
from PIL import Image
from workload import Workload

from cap.cli.process import tune_process
from cap.core.device import DTYPES
from cap.export import ExportSettings, export
from cap.export.programs import with_llama
from cap.infer import Captioner
from cap.trained.run import Run

IMAGES = 16
LLAMA_IMAGES = 2  # it takes them one at a time, and many seconds for each
TRAINING_IMAGES = 16  # enough for the model to learn short answers

Caption = Callable[[Sequence[Path]], list[str]]


def ours(load: Workload, run: Path) -> Caption:
    tune_process()
    return Captioner.load(run, beam=1, no_loop=0, device="cpu").caption


def transformers(load: Workload, run: Path) -> Caption:
    from transformers import AutoModelForImageTextToText

    model = AutoModelForImageTextToText.from_pretrained(load.folder / "merged", dtype=DTYPES[load.precision])
    return _generating(model, load, run)


def openvino(load: Workload, run: Path) -> Caption:
    """With its weights in int8, for which it also quantises activations as it goes."""
    from optimum.intel import OVModelForVisualCausalLM

    options = {"export": True, "load_in_8bit": True, "ov_config": {"INFERENCE_NUM_THREADS": torch.get_num_threads()}}
    return _generating(OVModelForVisualCausalLM.from_pretrained(load.folder / "merged", **options), load, run)


def llama_cpp(load: Workload, run: Path) -> Caption:
    captioner = with_llama.Captioner(load.folder / "gguf")
    return lambda paths: [captioner.caption(path) for path in paths]


def _generating(model: Any, load: Workload, run: Path) -> Caption:
    """All images are one batch."""
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(load.folder / "merged")
    config = Run(run).config
    asked = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": config.options["prompt"]}]}
    prompt = processor.apply_chat_template([asked], add_generation_prompt=True)

    def caption(paths: Sequence[Path]) -> list[str]:
        images = [[Image.open(path).convert("RGB")] for path in paths]
        inputs = processor(text=[prompt] * len(paths), images=images, return_tensors="pt")
        with torch.no_grad():
            tokens = model.generate(**inputs, do_sample=False, max_new_tokens=config.training.max_words)
        return processor.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    return caption


SIDES = {side.__name__: side for side in (ours, transformers, llama_cpp, openvino)}


def _rate(side: str, load: Workload, run: Path) -> float:
    caption = SIDES[side](load, run)
    paths = (load.images * IMAGES)[: LLAMA_IMAGES if side == "llama_cpp" else IMAGES]
    caption(paths[:1])
    return len(paths) / w.seconds(lambda: caption(paths))


def compare(load: Workload) -> dict[str, float]:
    """Images a second, without loading. Each side has a process of its own."""
    run = vlm_whole.ours(load, vlm_whole.distinct_images(load, TRAINING_IMAGES), "captioning")
    export(Run(run), load.folder / "merged", ExportSettings(format="merged"))
    export(Run(run), load.folder / "gguf", ExportSettings(format="gguf", precision="int8"))
    rates = {side: w.apart(_rate, side, load, run) for side in SIDES}
    peer = max(rate for side, rate in rates.items() if side != "ours")
    return rates | {"peer": peer, "ratio": rates["ours"] / peer}
