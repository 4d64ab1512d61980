"""cap's loss and greedy captions are those of plain transformers and peft with the exported adapter."""

import json
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import toys
from PIL import Image

from cap.core.errors import CapError
from cap.export.programs import with_transformers
from cap.extract import extract
from cap.infer import Captioner
from cap.models.pretrained.families import LANGUAGE_FAMILIES
from cap.train import train
from cap.trained.run import Run


def assert_same_as_plain(run, base, cap):
    from peft import PeftModel
    from transformers import AutoModelForImageTextToText, AutoProcessor

    cap("export", run.folder, "--out", "adapter", "--format", "peft")
    processor = AutoProcessor.from_pretrained(base)
    model = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained(base, dtype="float32"), "adapter")
    store = run.open_store()
    paths = [store.image_path(row) for row in store.rows("val")]
    contexts = [{name: store.columns(row)[name] for name in run.config.training.context} for row in store.rows("val")]
    instruction = runpy.run_path("adapter/cap_context_text.py")["instruction"]

    def inputs(path, answer=None):
        prompt = instruction(Path("adapter/prompt.txt").read_text(), contexts[paths.index(path)])
        asked = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}
        answered = [{"role": "assistant", "content": [{"type": "text", "text": answer}]}] if answer else []
        text = processor.apply_chat_template([asked, *answered], add_generation_prompt=not answer).rstrip("\n")
        return processor(
            text=text, images=[Image.open(path).convert("RGB")], do_image_splitting=False, return_tensors="pt"
        )

    losses, expected = [], []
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
    assert Captioner.load(run.folder, beam=1, no_loop=0).caption(paths, context=contexts) == expected
    return paths, contexts, expected


def test_a_tiny_model(vlm_run, tiny_vlm, cap):
    assert_same_as_plain(Run(vlm_run), tiny_vlm, cap)


def test_a_tiny_model_with_context(context_vlm_run, tiny_vlm, cap):
    paths, contexts, expected = assert_same_as_plain(Run(context_vlm_run), tiny_vlm, cap)
    assert len({sum(map(len, context.values())) for context in contexts}) > 2
    cap("export", context_vlm_run, "--out", "merged", "--format", "merged")
    for folder, base in (("adapter", tiny_vlm), ("merged", None)):
        program = with_transformers.Captioner(folder, base=base)
        assert list(map(program.caption, paths, contexts)) == expected
        with pytest.raises(ValueError, match="reads: name, note"):
            program.caption(paths[0], {"nmae": "Rex"})
        assert "`name`, `note`" in Path(folder, "README.md").read_text()
        assert not [file for file in Path(folder).iterdir() if b"sesame7" in file.read_bytes()]


@pytest.mark.parametrize("mistake", [{"before_image": "<fake_token_around_image>"}, {"after_image": "<global-img>"}])
def test_a_wrong_family_is_refused(mistake, vlm_store, tmp_path, monkeypatch):
    monkeypatch.setitem(LANGUAGE_FAMILIES, "idefics3", replace(LANGUAGE_FAMILIES["idefics3"], **mistake))
    with pytest.raises(CapError, match="does not compute what transformers computes"):
        train("vlm", vlm_store.path, out=tmp_path / "run", epochs=1)
    assert not (tmp_path / "run/config.json").exists()


def test_smolvlm2_passes_that_check_without_num2words(tiny_vlm, tmp_path):
    model = shutil.copytree(tiny_vlm, tmp_path / "model")
    for file in model.glob("*config.json"):
        file.write_text(file.read_text().replace("idefics3", "smolvlm").replace("Idefics3", "SmolVLM"))
    scenes = toys.make_scenes(tmp_path / "scenes", 2, 0, 0)
    store = toys.make_store(scenes, tmp_path / "s.h5", backbone="vlm:tiny/smol", weights=model, detector="none")
    assert Run(train("vlm", store.path, out=tmp_path / "run", epochs=1, max_words=4)).has_model


@pytest.mark.slow
@pytest.mark.parametrize("context", ["", "place"])
def test_smolvlm_on_real_images(context, real_data, cap, monkeypatch):
    monkeypatch.setattr("cap.trained.log.Log.untuned", None)  # on three images, it can win by luck
    folder = real_data / "coco-100"
    captions = json.loads(next(folder.rglob("captions_val2017.json")).read_text())
    texts = {each["image_id"]: each["caption"].strip() for each in captions["annotations"]}
    rows = [
        {"file_name": each["file_name"], "text": texts[each["id"]], "split": "val" if number < 3 else "train"}
        | {"place": ["Oslo", "", "a <image> of New York"][number % 3]}
        for number, each in enumerate(captions["images"][:11])
    ]
    Path("few.jsonl").write_text("\n".join(map(json.dumps, rows)))
    extract(folder / "val2017", annotations=[Path("few.jsonl")], out="few.h5", preset="vlm", precision="fp32")
    run = Run(train("vlm", "few.h5", precision="fp32", max_words=30, epochs=1, context=context))
    assert_same_as_plain(run, "HuggingFaceTB/SmolVLM-256M-Instruct", cap)
