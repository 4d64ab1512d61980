import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import toys
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cap.export.onnx import caption, describe_search
from cap.infer import Captioner
from cap.models.search import Rules, WordBoundaries
from cap.text.tokenizers import UNKNOWN, Chars, Subwords, Words
from cap.train import train
from cap.trained.decoding import DecodeSettings
from cap.vision.images import load_image

TEXTS = ["The man's dog isn't here. It runs, fast!", "Zwei Hunde spielen im Café.", "一只狗"]
WITHOUT_TORCH = """
import runpy, sys
sys.modules.update(torch=None, cap=None)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def assert_same_captions(run, photographs):
    expected = Captioner.load(run, precision="fp32").caption(photographs)
    assert list(map(caption.Captioner("onnx").caption, photographs)) == expected
    return expected


def test_the_export_captions_as_cap_does_without_torch(tiny_store, tiny_scenes, cap):
    options = toys.TRAIN | {"levels": "patch,text", "epochs": 8, "scst_epochs": 0, "patience": 0, "stop_on": "loss"}
    run, photographs = train("han", tiny_store, **options), sorted((tiny_scenes / "images").iterdir())
    cap("export", run, "--out", "onnx", "--format", "onnx")
    expected = assert_same_captions(run, photographs)
    assert len(set(expected)) > 3

    command = [sys.executable, "-c", WITHOUT_TORCH, "onnx/caption.py", "gone.jpg", photographs[0]]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == (f"{photographs[0]}\t{expected[0]}\n", 1)
    assert "Skipped gone.jpg" in done.stderr
    assert "python caption.py" in Path("onnx/README.md").read_text("utf-8")
    for private in (Path.cwd(), Path(torch.__file__).parent, Path(toys.__file__).parents[1]):
        assert not any(str(private).encode() in path.read_bytes() for path in Path("onnx").iterdir())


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
def test_a_published_backbone_and_detr_take_photographs_of_any_shape(tiny_scenes, cap):
    networks = {"backbone": "timm:resnet18.a1_in1k", "image_size": 64, "detector": "detr", "detector_size": 64}
    run = train("han", toys.make_store(tiny_scenes, "s.h5", concepts=3, **networks).path, **toys.TRAIN | {"epochs": 8})
    cap("export", run, "--out", "onnx", "--format", "onnx")
    sizes = [(64, 64), (200, 90), (70, 130), (900, 10)]
    assert_same_captions(
        run, [Image.open(tiny_scenes / f"images/0000{n}.png").resize(size) for n, size in enumerate(sizes)]
    )


def test_another_detector_is_refused_with_the_reason(tiny_run, cap):
    assert "only detr" in cap("export", tiny_run, "--out", "onnx", "--format", "onnx", fails=True).err
    assert os.listdir() == []


@pytest.mark.parametrize("kind", [Words, Chars, Subwords])
def test_the_script_spells_and_forbids_what_cap_does(kind):
    tokenizer = kind.fit(TEXTS, sentences=True)
    described = describe_search(tokenizer, DecodeSettings(no_loop=3))
    rules = Rules.of(WordBoundaries(tokenizer), torch.device("cpu"), no_loop=3)
    phrases = [tokenizer.encode(text) for text in ("The", " the dog", "dog's", "It runs", "n", ".", "狗")]
    spaces = [[token] for token in range(2, len(tokenizer)) if not tokenizer.decode([token])]
    phrases = [phrase for phrase in (*phrases, *spaces) if phrase and UNKNOWN not in phrase]

    @given(st.lists(st.sampled_from(phrases), max_size=12))
    def check(chosen):
        tokens = [token for phrase in chosen for token in phrase]
        for written in (tokens[:length] for length in range(len(tokens) + 1)):
            ours, theirs = np.zeros(len(tokenizer)), torch.zeros(1, len(tokenizer))
            caption.forbid(ours, written, described)
            rules.forbid(theirs, torch.tensor([written], dtype=torch.long), tokenizer.special)
            assert ours.tolist() == theirs[0].tolist()
        assert "".join(described["pieces"][token] for token in tokens).strip() == tokenizer.decode(tokens)

    check()


@pytest.mark.parametrize("mode", ["RGB", "CMYK", "L", "P", "RGBA", "LA", "I;16"])
def test_the_script_reads_a_photograph_as_cap_does(mode, tmp_path):
    values = np.random.default_rng(0).integers(65536, size=(6, 9, 4), dtype=np.uint16)
    image = (
        Image.fromarray(values[..., 0]) if mode == "I;16" else Image.fromarray(values.astype(np.uint8)).convert(mode)
    )
    exif = Image.Exif()
    exif[0x0112] = 6
    image.save(tmp_path / "a.jpg", "JPEG" if mode == "CMYK" else "PNG", exif=exif)
    assert np.array_equal(caption.read_image(tmp_path / "a.jpg"), load_image(tmp_path / "a.jpg"))
