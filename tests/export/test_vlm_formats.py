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
from consumers import captions_in, needs_llama, needs_node, run_node, run_without_torch
from huggingface_hub import ModelCard
from PIL import Image

from cap.export.programs import ship_script, with_llama, with_onnx_vlm, with_transformers
from cap.infer import Captioner
from cap.trained.run import Run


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
    assert "no-training baselines" in card


def test_a_merged_models_processor_cuts_no_tiles(owners_vlm, images, cap):
    from transformers import AutoProcessor

    cap("export", owners_vlm.run, "--out", "model", "--format", "merged")
    views = [
        AutoProcessor.from_pretrained(folder)(text="<image>", images=[Image.open(images[1])], return_tensors="pt")
        for folder in (owners_vlm.weights, "model")
    ]
    assert [inputs["pixel_values"].shape[1] for inputs in views] == [10, 1]


@pytest.mark.slow
@pytest.mark.parametrize("format", ["peft", "merged", "onnx", pytest.param("gguf", marks=needs_llama)])
def test_the_hint_runs_the_shipped_program(format, owners_vlm, cap):
    hint = cap("export", owners_vlm.run, "--out", "my model", "--format", format).err.rpartition("Next: ")[2]
    _, *arguments = shlex.split(hint)
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    image, caption = done.stdout.rstrip("\n").split("\t")
    assert caption == Captioner.load(owners_vlm.run, beam=1, no_loop=0).caption(image)


def test_onnxruntime(owners_vlm, images, expected, greedy_store, cap):
    cap("export", owners_vlm.run, "--out", "model", "--format", "onnx", "--features", greedy_store)
    assert list(map(with_onnx_vlm.Captioner("model").caption, images)) == expected
    done = run_without_torch("model", images[0])
    assert done.stdout == f"{images[0]}\t{expected[0]}\n", done.stderr
    card = ModelCard.load("model/README.md")
    assert card.data.library_name == "transformers.js"
    assert {result.metric_type: result.metric_value for result in card.data.eval_results}["rouge_l"] == 100


@needs_node
@pytest.mark.parametrize("size", [(224, 224), (500, 37), (13, 90)])
def test_the_script_resizes_as_the_models_processor_does(size, tmp_path, monkeypatch):
    from transformers import Idefics3ImageProcessor

    monkeypatch.chdir(tmp_path)
    ship_script(tmp_path)
    pixels = np.random.default_rng(0).integers(256, size=(size[1], size[0], 3), dtype=np.uint8)
    pixels.tofile("pixels")
    Path("try.js").write_text(f"""
        import fs from "node:fs";
        import {{ resize }} from "./cap_one_view.js";
        const image = {{ data: fs.readFileSync("pixels"), width: {size[0]}, height: {size[1]} }};
        fs.writeFileSync("resized", resize(image, {{ longest: 256, size: 64 }}));
    """)
    assert not run_node("try.js").stderr
    processor = Idefics3ImageProcessor(size={"longest_edge": 256}, max_image_size={"longest_edge": 64})
    plain = {"do_image_splitting": False, "do_rescale": False, "do_normalize": False, "return_tensors": "np"}
    expected = processor([Image.fromarray(pixels)], **plain)["pixel_values"][0, 0].transpose(1, 2, 0)
    assert np.abs(np.fromfile("resized", np.uint8).reshape(64, 64, 3) - expected.astype(float)).mean() < 0.1


@needs_node
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_transformers_js(precision, owners_vlm, images, flat_images, cap):
    cap("export", owners_vlm.run, "--out", "model", "--format", "onnx", "--precision", precision)
    expected = list(map(with_onnx_vlm.Captioner("model").caption, [*flat_images, *images]))
    assert len(set(expected)) > 1
    done = run_node("model/caption.js", "gone.jpg", *flat_images, *images)
    written = captions_in(done)
    assert written[: len(flat_images)] == expected[: len(flat_images)]
    assert np.mean(np.array(written) == expected) > 0.75  # in the others, a pixel may round the other way
    assert (done.returncode, "Skipped gone.jpg" in done.stderr) == (1, True)

    card = Path("model/README.md").read_text("utf-8")
    assert f"format:onnx|precision:{precision}" in card
    code = re.search(r"```js\n(.*?)```", card, re.DOTALL)[1]
    Path("own.mjs").write_text(code.replace("THIS_FOLDER", "model").replace("photo.jpg", str(flat_images[0])))
    assert run_node("own.mjs").stdout.split() == expected[0].split()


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
    said = cap("export", owners_vlm.run, "--out", "model", "--format", "gguf").err
    assert "has no scores. llama-server is not on the PATH" in said
    assert "Q8_0" in {tensor.tensor_type.name for tensor in gguf.GGUFReader("model/model.gguf").tensors}
    assert "clip.vision.preproc_image_size" not in gguf.GGUFReader("model/mmproj.gguf").fields
    assert json.loads(Path("model/captioner.json").read_text())["size"] == 32


def test_a_light_decoder_is_refused_the_formats_of_vlm(tiny_run, cap):
    for format in ("peft", "merged", "gguf"):
        assert "only a vlm run" in cap("export", tiny_run, "--out", "x", "--format", format, fails=True).err


def test_a_slow_program_is_scored_on_fewer_images_unless_a_split_is_named(owners_vlm, cap, monkeypatch):
    monkeypatch.setattr("cap.export.card.measuring._SECONDS", -1)
    monkeypatch.setattr("cap.export.card.measuring._FEWEST_IMAGES", 2)
    for flags, count in (([], 2), (["--split", "val"], 4)):
        cap("export", owners_vlm.run, "--out", "model", "--format", "peft", *flags)
        assert f"on {count} images of" in Path("model/README.md").read_text("utf-8")
