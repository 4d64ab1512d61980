import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import toys
from consumers import run_without_torch
from PIL import Image

from cap.export.programs import ship_program, with_onnx
from cap.infer import Captioner
from cap.train import train
from cap.vision.images import load_image


def save_odd_images(source, folder):
    """One scene, in the kinds of file that a plain `convert("RGB")` gets wrong."""
    folder.mkdir()
    image = Image.open(source).convert("RGB")
    grey = np.asarray(image.convert("L"))
    Image.fromarray(grey.astype(np.float32) / 255).save(folder / "float.tiff")
    Image.fromarray(grey.astype(np.int32) * 257).save(folder / "32-bit.tiff")
    Image.fromarray(grey.astype(np.uint16) * 257).save(folder / "16-bit.pgm")
    Image.fromarray(grey.astype(np.uint16) * 16).save(folder / "12-bit.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    image.save(folder / "rotated.jpg", exif=exif)
    image.convert("CMYK").save(folder / "cmyk.jpg")
    image.putalpha(Image.fromarray(255 - grey))
    image.save(folder / "transparent.png")
    return sorted(folder.iterdir())


def assert_same_captions(run, images):
    expected = Captioner.load(run, precision="fp32").caption(images)
    assert list(map(with_onnx.Captioner("onnx").caption, images)) == expected
    return expected


def test_the_export_captions_as_cap_does_without_torch(tiny_store, tiny_scenes, cap):
    options = toys.TRAIN | {"levels": "patch,text", "epochs": 8, "scst_epochs": 0, "patience": 0, "stop_on": "loss"}
    run = train("han", tiny_store, **options)
    hint = cap("export", run, "--out", "onnx", "--format", "onnx").err.rpartition("Next: ")[2]
    scenes = sorted((tiny_scenes / "images").iterdir())
    assert len(set(assert_same_captions(run, scenes))) > 3

    python, program, example = shlex.split(hint)
    images = [example, *map(str, save_odd_images(scenes[0], Path("odd")))]
    expected = Captioner.load(run, precision="fp32").caption(images)
    done = run_without_torch(Path(program).parent, "gone.jpg", *images)
    assert done.stdout.splitlines() == [f"{path}\t{caption}" for path, caption in zip(images, expected, strict=True)]
    assert (python, done.returncode) == ("python", 1)
    assert "Skipped gone.jpg" in done.stderr

    scores = cap("eval", "--run", run, "--split", "val", "--precision", "fp32", "--metrics", "cider", "--json").json
    card = Path("onnx/README.md").read_text("utf-8")
    assert f"| {100 * scores['scores']['CIDEr']:.1f} |" in card
    assert "format:onnx|precision:fp32" in card


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("nic", {"beam": 1}),
        ("updown", {"tokenizer": "chars"}),
        ("cnn", {"layers": 2, "finetune": True}),
        ("transformer", {"layers": 1, "heads": 2, "levels": "patch,text", "tokenizer": "subword"}),
    ],
)
def test_every_light_decoder(model, options, tiny_store, tiny_scenes, cap):
    run = train(model, tiny_store, **toys.TRAIN | {"epochs": 8, "scst_epochs": 0} | options)
    cap("export", run, "--out", "onnx", "--format", "onnx")
    assert_same_captions(run, sorted((tiny_scenes / "images").iterdir()))


@pytest.mark.slow
def test_a_published_backbone_and_detr_take_images_of_any_shape(tiny_scenes, cap):
    networks = {"backbone": "timm:resnet18.a1_in1k", "image_size": 64, "detector": "detr", "detector_size": 64}
    run = train("han", toys.make_store(tiny_scenes, "s.h5", concepts=3, **networks).path, **toys.TRAIN | {"epochs": 8})
    cap("export", run, "--out", "onnx", "--format", "onnx")
    sizes = [(64, 64), (200, 90), (70, 130), (900, 10)]
    assert_same_captions(
        run, [Image.open(tiny_scenes / f"images/0000{n}.png").resize(size) for n, size in enumerate(sizes)]
    )


@pytest.mark.slow
def test_int8_changes_few_captions(tiny_store, tiny_scenes, cap):
    run = train("han", tiny_store, **toys.TRAIN | {"levels": "patch,text", "epochs": 8, "scst_epochs": 0})
    cap("export", run, "--out", "onnx", "--format", "onnx", "--precision", "int8")
    images = sorted((tiny_scenes / "images").iterdir())
    expected = Captioner.load(run, precision="fp32").caption(images)
    assert np.mean(np.array(list(map(with_onnx.Captioner("onnx").caption, images))) == expected) > 0.8
    assert b"MatMulIntegerToFloat" in Path("onnx/step.onnx").read_bytes()
    assert "format:onnx|precision:int8" in Path("onnx/README.md").read_text("utf-8")


def test_another_detector_is_refused_with_the_reason(tiny_run, cap):
    assert "only detr" in cap("export", tiny_run, "--out", "onnx", "--format", "onnx", fails=True).err
    assert os.listdir() == []


def test_the_shipped_files_prepare_every_kind_of_image_as_cap_does(tiny_scenes, tmp_path):
    ship_program("with_onnx", tmp_path)
    images = save_odd_images(tiny_scenes / "images/00001.png", tmp_path / "odd")
    save = "import sys, caption\nfor path in sys.argv[1:]: caption.read_image(path).save(path + '.bmp')"
    subprocess.run([sys.executable, "-c", save, *images], cwd=tmp_path, check=True)
    for path in images:
        shipped = np.asarray(Image.open(f"{path}.bmp"))
        assert np.array_equal(shipped, load_image(path)), path.name
        assert shipped.std() > 10, path.name
