"""From images with one caption each to a tuned `vlm`: cap's two commands against transformers and peft."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
import workload as w
from PIL import Image
from vlm import CAPTIONS, MODEL
from workload import Workload

from cap.cli.process import tune_process
from cap.core.device import DTYPES, choose_device
from cap.extract import extract
from cap.models.pretrained.defaults import training_defaults
from cap.models.pretrained.model import VlmOptions, lora_config
from cap.train import train

TRAINING_IMAGES = 160  # the fewest that get the usual batches of 4
VALIDATION_IMAGES = 20
SETTINGS = training_defaults(TRAINING_IMAGES)
MAX_TOKENS = 16


def distinct_images(load: Workload, count: int) -> list[Path]:
    """Distinct files, since cap would compute an image's features only once."""
    folder = load.folder / "whole"
    folder.mkdir(exist_ok=True)
    paths = []
    for number in range(count):
        paths.append(folder / f"{number}.jpg")
        if number < len(load.images):
            shutil.copy(load.images[number], paths[-1])
        else:
            Image.open(load.images[number % len(load.images)]).rotate(37 * (number // len(load.images))).save(paths[-1])
    return paths


def ours(load: Workload, paths: list[Path], name: str = "whole") -> Path:
    """Returns the run. The images past `TRAINING_IMAGES` are for validation."""
    splits = ["train" if number < TRAINING_IMAGES else "val" for number in range(len(paths))]
    rows = [
        {"file_name": path.name, "text": CAPTIONS[number % len(CAPTIONS)], "split": split}
        for number, (path, split) in enumerate(zip(paths, splits, strict=True))
    ]
    annotations = load.folder / f"{name}.jsonl"
    annotations.write_text("\n".join(map(json.dumps, rows)))
    store = load.folder / f"{name}.h5"
    extract(paths[0].parent, annotations=[annotations], out=store, preset="vlm", device=load.device)
    epochs = {key: SETTINGS[key] for key in ("epochs", "validate_every")}  # the peer's, even if captions repeat
    return train("vlm", store, out=load.folder / f"{name}-run", max_words=MAX_TOKENS, device=load.device, **epochs)


def usual(load: Workload, paths: list[Path]) -> None:
    """The same steps from pixels, with no tiling. It validates by the loss and beam search, once at the end."""
    from peft import get_peft_model
    from transformers import AutoModelForImageTextToText, AutoProcessor

    device = choose_device(load.device)
    options = VlmOptions()
    processor = AutoProcessor.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=DTYPES[load.precision])
    model = get_peft_model(model, lora_config(options, r"model\.text_model\..*_proj")).to(device).train()
    adam = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 3e-4, fused=True)
    asked = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": options.prompt}]}

    def inputs_of(numbers: range, *, answered: bool) -> Any:
        texts = []
        for number in numbers:
            answer = {"role": "assistant", "content": [{"type": "text", "text": CAPTIONS[number % len(CAPTIONS)]}]}
            messages = [asked, answer] if answered else [asked]
            texts.append(processor.apply_chat_template(messages, add_generation_prompt=not answered))
        images = [[Image.open(paths[number]).convert("RGB")] for number in numbers]
        inputs = processor(text=texts, images=images, do_image_splitting=False, padding=True, return_tensors="pt")
        return inputs.to(device)

    def loss_of(numbers: range) -> torch.Tensor:
        inputs = inputs_of(numbers, answered=True)
        ignored = (inputs["attention_mask"] == 0) | (inputs["input_ids"] == model.config.image_token_id)
        return model(**inputs, labels=inputs["input_ids"].masked_fill(ignored, -100)).loss

    size = SETTINGS["batch_size"]
    for _ in range(SETTINGS["epochs"]):
        for start in range(0, TRAINING_IMAGES, size):
            loss_of(range(start, start + size)).backward()
            adam.step()
            adam.zero_grad()
    held_out = range(TRAINING_IMAGES, len(paths))
    with torch.no_grad():
        model.eval()
        loss_of(held_out)
        model.generate(**inputs_of(held_out, answered=False), num_beams=3, max_new_tokens=MAX_TOKENS)
    model.save_pretrained(load.folder / "usual-adapter")


def _seconds(side: str, load: Workload, paths: list[Path]) -> float:
    import peft  # noqa: F401  neither side's imports are timed
    from transformers import AutoModelForImageTextToText, AutoProcessor  # noqa: F401

    if side == "ours":
        tune_process()
    return w.seconds(lambda: (ours if side == "ours" else usual)(load, paths))


def compare(load: Workload) -> dict[str, float]:
    """Training images a second, over the whole job, with loading the model. Each side has a process of its own."""
    paths = distinct_images(load, TRAINING_IMAGES + VALIDATION_IMAGES)
    rates = {side: TRAINING_IMAGES / w.apart(_seconds, side, load, paths) for side in ("ours", "peer")}
    return rates | {"ratio": rates["ours"] / rates["peer"]}
