"""The rate of transformers or OpenVINO for `vlm_caption.py`, which gives the arguments.

It imports nothing of cap, since optimum-intel converts SmolVLM only beside an older transformers than cap's.
"""

import sys
import time
from typing import Any

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor


def load_model(engine: str, folder: str) -> Any:
    """`engine` is openvino, or the name of one of torch's types for transformers."""
    if engine != "openvino":
        return AutoModelForImageTextToText.from_pretrained(folder, dtype=getattr(torch, engine))
    from optimum.intel import OVModelForVisualCausalLM

    # With its weights in int8, it also quantises activations as it goes.
    options = {"export": True, "load_in_8bit": True, "ov_config": {"INFERENCE_NUM_THREADS": torch.get_num_threads()}}
    return OVModelForVisualCausalLM.from_pretrained(folder, **options)


def main(engine: str, folder: str, prompt: str, max_tokens: str, *paths: str) -> None:
    """The last line printed is images a second, with all images in one batch."""
    model = load_model(engine, folder)
    processor = AutoProcessor.from_pretrained(folder, do_image_splitting=False)
    asked = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}
    text = processor.apply_chat_template([asked], add_generation_prompt=True)

    def caption(some: tuple[str, ...]) -> list[str]:
        images = [[Image.open(path).convert("RGB")] for path in some]
        inputs = processor(text=[text] * len(some), images=images, return_tensors="pt")
        assert inputs["pixel_values"].shape[1] == 1, "the processor gave more than one view"
        with torch.no_grad():
            tokens = model.generate(**inputs, do_sample=False, max_new_tokens=int(max_tokens))
        return processor.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    print(caption(paths[:1]))
    start = time.perf_counter()
    print(caption(paths))
    print(len(paths) / (time.perf_counter() - start))


if __name__ == "__main__":
    main(*sys.argv[1:])
