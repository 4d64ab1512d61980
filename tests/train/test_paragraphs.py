import json
import re

import pytest
import toys
from PIL import Image

from cap.infer import Captioner
from cap.text.ptb import tokenize
from cap.train import train


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"width": 32, "hidden": 64, "initial_std": 0, "lr": 0.005, "decay_steps": 50},
        {"decay_steps": 100, "precision": "fp32"},
    ],
    ids=["narrow", "full width"],
)
def test_twenty_layers_memorise_real_paragraphs(options, real_data, tmp_path):
    annotations = json.loads((real_data / "scoring/paragraph-references.json").read_text())["annotations"]
    paragraphs = [annotation["caption"] for annotation in annotations[:3]]
    scenes = toys.make_scenes(tmp_path / "scenes", 3, 1, 1)
    images = sorted((scenes / "images").iterdir())[:3]
    for path, colour in zip(images, ("red", "lime", "blue"), strict=True):  # easy to tell apart
        Image.new("RGB", (32, 32), colour).save(path)

    def edit(records):
        for record, paragraph in zip(records, paragraphs, strict=False):
            record["sentences"] = [{"raw": paragraph}]
        records[3]["sentences"] = []

    toys.edit_captions(scenes, edit)
    toys.edit_captions(scenes, lambda records: records[4].update(split="val", sentences=records[0]["sentences"]))
    store = toys.make_store(scenes, tmp_path / "s.h5")
    with pytest.MonkeyPatch.context() as patch:  # an epoch is one step here, so these would be all the work
        patch.setattr("cap.train.validation.Validation.__call__", lambda self, untuned: {})
        patch.setattr("cap.train.loop.Trainer._save_checkpoint", lambda self: None)
        patch.setattr("cap.trained.writer.RunWriter.write_tensorboard", lambda *arguments: None)
        run = train("cnn", store.path, out=tmp_path / "run", recipe="paragraphs", epochs=150, **options)
    written = Captioner.load(run).caption(images)
    for found, paragraph in zip(written, paragraphs, strict=True):
        sentences = [tokenize(sentence) for sentence in re.split(r"\.\s", paragraph + " ") if sentence.strip()]
        assert len(sentences) > 1
        assert [tokenize(sentence) for sentence in found.split(". ")] == sentences
        assert found.endswith(".")
