import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cap.infer import Captioner


def test_every_format_and_python_give_the_same_confidence(tiny_run, scenes, cap):
    images = sorted((scenes / "images").iterdir())[:3]
    expected = [number for _, number in Captioner.load(tiny_run).caption_with_confidence(images)]
    assert len(set(expected)) > 1
    assert all(0 <= number <= 1 for number in expected)

    command = ["caption", *images, "--run", tiny_run, "--confidence"]
    for name in ("c.jsonl", "c.csv", "c.json", ".txt"):
        cap(*command, "--out", name)
    records = [
        cap(*command, "--json").json,
        map(json.loads, Path("c.jsonl").read_text().splitlines()),
        json.loads(Path("c.json").read_text()),
        csv.DictReader(Path("c.csv").read_text().splitlines()),
    ]
    for found in records:
        assert [float(caption["confidence"]) for caption in found] == expected
    assert [float(path.with_suffix(".confidence").read_text()) for path in images] == expected
    printed = [float(line.split("\t")[2]) for line in cap(*command).out.splitlines()]
    assert printed == pytest.approx(expected, abs=1e-3)


def test_it_does_not_depend_on_the_other_images_or_captions(tiny_run, tiny_scenes, cap):
    images = sorted((tiny_scenes / "images").iterdir())[:3]
    among = cap(
        "caption", *images, "--run", tiny_run, "--confidence", "--captions", 2, "--precision", "fp32", "--json"
    ).json[2]
    alone = Captioner.load(tiny_run, precision="fp32").caption_with_confidence(images[2])
    assert alone == (among["caption"], pytest.approx(among["confidence"], abs=2e-4))
    assert [set(caption) for caption in among["captions"]] == [{"caption", "score", "confidence"}] * 2


def test_a_picture_of_any_one_colour_gets_zero(tiny_run, tiny_scenes):
    scene, captioner = tiny_scenes / "images/00001.png", Captioner.load(tiny_run)
    blank = [Image.new("RGB", (64, 48), colour) for colour in ("white", "skyblue", "green")]
    found = [number for _, number in captioner.caption_with_confidence([*blank, scene])]
    assert found[:3] == [0, 0, 0]
    assert found[3] == pytest.approx(captioner.caption_with_confidence(scene)[1], abs=2e-4)


def test_a_plain_surface_is_ranked_like_any_other_image(tiny_run):
    random = np.random.default_rng(0)
    colours = [(250, 250, 250), (30, 70, 35), (210, 190, 150)]  # snow, forest and sand
    tiles = [random.normal(colour, 1.2, (64, 64, 3)).round().astype(np.uint8) for colour in colours]
    assert all(number > 0 for _, number in Captioner.load(tiny_run).caption_with_confidence(tiles))


def test_an_export_without_captions_has_its_runs_confidence_and_no_consensus(tiny_run, tiny_scenes, cap):
    cap("export", tiny_run, "--out", "export")
    images = sorted((tiny_scenes / "images").iterdir())[:3]
    expected = Captioner.load(tiny_run).caption_with_confidence(images)
    assert Captioner.load("export").caption_with_confidence(images) == expected
    assert "--with-captions" in cap("caption", *images, "--run", "export", "--consensus", 4, fails=True).err
