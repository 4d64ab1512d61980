"""Prints a path, a tab and a caption for each image: python caption.py IMAGE...

It runs the adapter or the merged model in this folder with plain transformers, greedily and in float32.
"""

import json
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from ...models.context_text import parse_pairs
from .command_line import ImageSource, new_parser, print_captions, read_image, write_instruction


class Captioner:
    """Load it once, then call `caption` for each image. `base` is a local copy of an adapter's base model."""

    def __init__(self, folder: str | Path = Path(__file__).parent, base: str | Path | None = None) -> None:
        self.settings = json.loads(Path(folder, "captioner.json").read_bytes())
        self.prompt = Path(folder, "prompt.txt").read_bytes().decode()
        is_adapter = "base_model" in self.settings
        source = (base or self.settings["base_model"]) if is_adapter else folder
        options: dict[str, Any] = {"trust_remote_code": False}
        if is_adapter and not base:
            options["revision"] = self.settings["revision"]
        self.processor: Any = AutoProcessor.from_pretrained(source, **options)
        self.model: Any = AutoModelForImageTextToText.from_pretrained(
            source, dtype="float32", use_kernels=False, **options
        )
        if is_adapter:
            from peft import PeftModel

            self.model = PeftModel.from_pretrained(self.model, str(folder))
        self.model.to("cuda" if torch.cuda.is_available() else "cpu").eval()

    def caption(self, image: ImageSource, context: Mapping[str, object] | None = None) -> str:
        prompt = write_instruction(self.prompt, self.settings["context"], context)
        message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}
        text = self.processor.apply_chat_template([message], add_generation_prompt=True)
        inputs = self.processor(text=text, images=[read_image(image)], return_tensors="pt", **self.settings["one_view"])
        inputs = inputs.to(self.model.device)
        tokens = self.model.generate(**inputs, max_new_tokens=self.settings["max_tokens"], do_sample=False)
        answer = self.processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        return " ".join(answer.split())


if __name__ == "__main__":
    parser = new_parser(context=True)
    parser.add_argument("--weights", metavar="FOLDER", help="a local copy of an adapter's base model")
    arguments = parser.parse_args()
    try:
        context = parse_pairs(arguments.context)
        sys.exit(print_captions(arguments.images, partial(Captioner(base=arguments.weights).caption, context=context)))
    except ValueError as error:
        sys.exit(f"Error: {error}")
