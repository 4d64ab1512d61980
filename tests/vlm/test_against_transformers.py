"""cap's loss and greedy captions are those of plain transformers and peft with the exported adapter."""

import json
from pathlib import Path

import pytest
import torch
from PIL import Image

from cap.extract import extract
from cap.infer import Captioner
from cap.train import train
from cap.trained.run import Run


def assert_same_as_plain(run, base, cap):
    from peft import PeftModel
    from transformers import AutoModelForImageTextToText, AutoProcessor

    cap("export", run.folder, "--out", "adapter", "--format", "peft")
    processor = AutoProcessor.from_pretrained(base)
    model = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained(base, dtype="float32"), "adapter")
    asked = {
        "role": "user",
        "content": [{"type": "image"}, {"type": "text", "text": Path("adapter/prompt.txt").read_text()}],
    }

    def inputs(path, answer=None):
        answered = [{"role": "assistant", "content": [{"type": "text", "text": answer}]}] if answer else []
        text = processor.apply_chat_template([asked, *answered], add_generation_prompt=not answer).rstrip("\n")
        return processor(
            text=text, images=[Image.open(path).convert("RGB")], do_image_splitting=False, return_tensors="pt"
        )

    store, losses, expected = run.open_store(), [], []
    paths = [store.image_path(row) for row in store.rows("val")]
    for row, path in zip(store.rows("val"), paths, strict=True):
        start = inputs(path)["input_ids"].shape[1]
        written = model.generate(**inputs(path), max_new_tokens=run.config.training.max_words, do_sample=False)
        expected.append(" ".join(processor.decode(written[0, start:], skip_special_tokens=True).split()))
        for caption in store.captions(row):
            whole = inputs(path, caption)
            with torch.no_grad():
                logits = model(**whole).logits[0, start - 1 : -1]
            losses.append(
                float(torch.nn.functional.cross_entropy(logits, whole["input_ids"][0, start:], reduction="sum"))
            )
    assert run.log.kept.epoch > 0
    assert run.log.kept.val_loss == pytest.approx(sum(losses) / len(losses), rel=1e-3)
    assert Captioner.load(run.folder, beam=1, no_loop=0).caption(paths) == expected
    return paths[0], expected[0]


def test_a_tiny_model(vlm_run, tiny_vlm, cap):
    assert_same_as_plain(Run(vlm_run), tiny_vlm, cap)


@pytest.mark.slow
def test_smolvlm_on_real_images(real_data, cap, monkeypatch):
    monkeypatch.setattr("cap.trained.log.Log.untuned", None)  # on three images, it can win by luck
    folder = real_data / "coco-100"
    captions = json.loads(next(folder.rglob("captions_val2017.json")).read_text())
    texts = {each["image_id"]: each["caption"].strip() for each in captions["annotations"]}
    rows = [
        {"file_name": each["file_name"], "text": texts[each["id"]], "split": "val" if number < 3 else "train"}
        for number, each in enumerate(captions["images"][:11])
    ]
    Path("few.jsonl").write_text("\n".join(map(json.dumps, rows)))
    extract(folder / "val2017", annotations=[Path("few.jsonl")], out="few.h5", preset="vlm", precision="fp32")
    run = Run(train("vlm", "few.h5", precision="fp32", max_words=30, epochs=1))
    assert_same_as_plain(run, "HuggingFaceTB/SmolVLM-256M-Instruct", cap)
