"""A tuned model writes cap's greedy captions in each format's real consumer."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import toys
from huggingface_hub import ModelCard
from PIL import Image

from cap.export.programs import with_llama, with_transformers
from cap.infer import Captioner
from cap.trained.run import Run

needs_llama = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp")


@pytest.fixture(scope="module")
def images(owner, tmp_path_factory):
    """The first is transparent, with other colours hidden in it, and not square."""
    scenes = sorted((owner.scenes / "images").iterdir())[:8]
    pixels = np.array(Image.open(scenes[0]).convert("RGBA").resize((90, 50)))
    pixels[:, :60] = (0, 0, 200, 0)
    transparent = tmp_path_factory.mktemp("odd") / "transparent.png"
    Image.fromarray(pixels).save(transparent)
    return [transparent, *scenes]


@pytest.fixture(scope="module")
def expected(owners_vlm, images):
    assert Run(owners_vlm.run).log.kept.epoch > 0
    captions = Captioner.load(owners_vlm.run, beam=1, no_loop=0).caption(images)
    assert len(set(captions)) > 1
    return captions


@pytest.fixture(scope="module")
def greedy_store(owner, owners_vlm, tmp_path_factory):
    """Its references are cap's greedy captions, so only a program that writes those scores 100."""
    scenes = shutil.copytree(owner.scenes, tmp_path_factory.mktemp("greedy") / "scenes")
    captioner = Captioner.load(owners_vlm.run, beam=1, no_loop=0)

    def rewrite(records):
        for record in records:
            record["sentences"] = [{"raw": captioner.caption(scenes / "images" / Path(record["filename"]).name)}]

    toys.edit_captions(scenes, rewrite)
    networks = {"backbone": "vlm:tiny/smol", "weights": owners_vlm.weights, "detector": "none"}
    return toys.make_store(scenes, scenes.with_suffix(".h5"), **networks).path


@pytest.mark.parametrize(("format", "library"), [("peft", "peft"), ("merged", "transformers")])
def test_transformers_and_the_cards_program(format, library, owners_vlm, images, expected, greedy_store, cap, capsys):
    cap("export", owners_vlm.run, "--out", "model", "--format", format, "--features", greedy_store)
    captioner = with_transformers.Captioner("model", base=owners_vlm.weights)
    assert [captioner.caption(image) for image in images] == expected

    card = Path("model/README.md").read_text("utf-8")
    code = re.search(r"```python\n(.*?)```", card, re.DOTALL)[1]
    for name, value in {"tiny/smol": owners_vlm.weights, "THIS_FOLDER": "model", "photo.jpg": images[0]}.items():
        code = code.replace(f'"{name}"', repr(str(value)))
    exec(code, {})
    assert capsys.readouterr().out.split() == expected[0].split()

    metadata = ModelCard(card).data
    assert (metadata.library_name, metadata.base_model) == (library, "tiny/smol")
    assert metadata.pipeline_tag == "image-text-to-text"
    assert {result.metric_type: result.metric_value for result in metadata.eval_results}["rouge_l"] == 100
    assert "|beam:1|" in card


def test_a_merged_models_processor_cuts_no_tiles(owners_vlm, images, cap):
    from transformers import AutoProcessor

    cap("export", owners_vlm.run, "--out", "model", "--format", "merged")
    views = [
        AutoProcessor.from_pretrained(folder)(text="<image>", images=[Image.open(images[1])], return_tensors="pt")
        for folder in (owners_vlm.weights, "model")
    ]
    assert [inputs["pixel_values"].shape[1] for inputs in views] == [10, 1]


@pytest.mark.slow
@pytest.mark.parametrize("format", ["peft", "merged", pytest.param("gguf", marks=needs_llama)])
def test_the_hint_runs_the_shipped_program(format, owners_vlm, cap):
    hint = cap("export", owners_vlm.run, "--out", "my model", "--format", format).err.rpartition("Next: ")[2]
    _, *arguments = shlex.split(hint)
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    image, caption = done.stdout.rstrip("\n").split("\t")
    assert caption == Captioner.load(owners_vlm.run, beam=1, no_loop=0).caption(image)


@needs_llama
def test_llama_cpp(owners_vlm, images, expected, cap):
    cap("export", owners_vlm.run, "--out", "model", "--format", "gguf", "--precision", "fp32")
    captioner = with_llama.Captioner("model")
    try:
        captions = [captioner.caption(image) for image in images]
    finally:
        captioner.close()
    differing = [pair for pair in zip(captions, expected, strict=True) if pair[0] != pair[1]]
    assert len(differing) <= 2  # of 9; its attention and GELU are in float16, which tips near ties
    assert "format:gguf|precision:fp32" in Path("model/README.md").read_text("utf-8")
    cap("export", owners_vlm.run, "--out", "model", "--format", "gguf", "--precision", "int8")
    assert "format:gguf|precision:int8" in Path("model/README.md").read_text("utf-8")


def test_without_llama_cpp_the_files_are_written_and_not_scored(owners_vlm, cap, monkeypatch):
    monkeypatch.setenv("PATH", "")
    said = cap("export", owners_vlm.run, "--out", "model", "--format", "gguf", "--precision", "int8").err
    assert "has no scores. llama-server is not on the PATH" in said
    assert "Q8_0" in {tensor.tensor_type.name for tensor in gguf.GGUFReader("model/model.gguf").tensors}
    assert "clip.vision.preproc_image_size" not in gguf.GGUFReader("model/mmproj.gguf").fields
    assert json.loads(Path("model/captioner.json").read_text())["size"] == 32


def test_each_kind_of_model_is_refused_the_others_formats(owners_vlm, tiny_run, cap):
    assert "--format peft" in cap("export", owners_vlm.run, "--out", "x", "--format", "onnx", fails=True).err
    for format in ("peft", "merged", "gguf"):
        assert "only a vlm run" in cap("export", tiny_run, "--out", "x", "--format", format, fails=True).err


def test_a_slow_program_is_scored_on_fewer_images_unless_a_split_is_named(owners_vlm, cap, monkeypatch):
    monkeypatch.setattr("cap.export.card.measuring._SECONDS", -1)
    monkeypatch.setattr("cap.export.card.measuring._FEWEST_IMAGES", 2)
    for flags, count in (([], 2), (["--split", "val"], 4)):
        cap("export", owners_vlm.run, "--out", "model", "--format", "peft", *flags)
        assert f"on {count} images of" in Path("model/README.md").read_text("utf-8")
