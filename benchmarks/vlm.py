"""An epoch of `cap train vlm` against the usual loop of transformers and peft, at the same precision and rank."""

import json

import torch
import workload as w
from PIL import Image
from workload import Work, Workload

from cap.core.device import DTYPES, choose_device
from cap.core.ranks import Ranks
from cap.core.store.loader import Loader
from cap.extract import extract
from cap.models.pretrained.model import Vlm, VlmOptions, lora_config
from cap.train.data import Corpus
from cap.train.inputs import Inputs, pretrained_source
from cap.train.loop import Phase
from cap.train.request import TrainRequest
from cap.trained.loading import build_decoder

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
IMAGES = 8
CAPTIONS = [  # of the usual lengths; the words make no difference to the time
    "A brown dog runs after a red ball on the beach.",
    "Two children in yellow raincoats jump into a large puddle.",
    "A man rides a bicycle down a narrow street at night.",
    "A plate of pasta and a glass of water on a wooden table.",
    "Several people wait for a train on a crowded platform.",
]


def ours(load: Workload) -> Work:
    folder = load.images[0].parent
    device = choose_device(load.device)
    options = VlmOptions()
    rows = [
        {"file_name": path.name, "text": text, "split": "train"} for path in load.images[:IMAGES] for text in CAPTIONS
    ]
    annotations = load.folder / "vlm.jsonl"
    annotations.write_text("\n".join(map(json.dumps, rows)))
    store = extract(folder, annotations=[annotations], out=load.folder / "vlm.h5", preset="vlm", device=load.device)
    settings = TrainRequest.of(Vlm, None, {"precision": load.precision}).for_new_run(store).training
    inputs = Inputs.choose(store, Vlm, options, settings)
    published = pretrained_source(inputs.sets["grid"], None, load.precision)
    model = build_decoder(Vlm, options, inputs.feature_records(), inputs.tokenizer, {}, published=published)
    corpus = Corpus(store, store.captioned_rows("train"), inputs.tokenizer, None)
    loader = Loader(store, inputs.sets, inputs.reads, device)
    phase = Phase("xe", model.to(device), corpus, settings, Ranks())

    def epoch() -> int:
        batches = corpus.batches(settings.batch_size, Ranks())
        for number, features in enumerate(loader.batches(corpus.rows[batch.images] for batch in batches)):
            phase.step(number, features, batches[number])
        return len(corpus)

    return epoch


def usual(load: Workload) -> Work:
    """A row for each caption, from pixels, with no tiling. A step takes one image's five rows."""
    from peft import get_peft_model
    from transformers import AutoModelForImageTextToText, AutoProcessor

    device = choose_device(load.device)
    options = VlmOptions()
    processor = AutoProcessor.from_pretrained(MODEL)
    model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=DTYPES[load.precision])
    model = get_peft_model(model, lora_config(options, r"model\.text_model\..*_proj")).to(device).train()
    adam = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 3e-4, fused=True)
    asked = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": options.prompt}]}
    answers = [{"role": "assistant", "content": [{"type": "text", "text": text}]} for text in CAPTIONS]
    texts = [processor.apply_chat_template([asked, answer]) for answer in answers]

    def step() -> int:
        images = [[Image.open(load.images[0]).convert("RGB")] for _ in texts]
        inputs = processor(text=texts, images=images, do_image_splitting=False, padding=True, return_tensors="pt")
        ignored = (inputs["attention_mask"] == 0) | (inputs["input_ids"] == model.config.image_token_id)
        model(**inputs.to(device), labels=inputs["input_ids"].masked_fill(ignored.to(device), -100)).loss.backward()
        adam.step()
        adam.zero_grad()
        return 1

    return step


def compare(load: Workload) -> dict[str, float]:
    """Images a second."""
    rates = w.median_rates({"ours": ours(load), "peer": usual(load)}, 2)
    return rates | {"ratio": rates["ours"] / rates["peer"]}
