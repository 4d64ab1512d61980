"""Loading and copying a vision-language model's files."""

import json
import shutil

import pytest
import torch
from network_checks import assert_near

from cap.core.errors import CapError
from cap.models.pretrained.template import ChatTemplate
from cap.vision.backbones.vlm.checkpoint import VlmCheckpoint
from cap.vision.backbones.vlm.towers import SmolVlmTower
from cap.vision.weights import WeightsSource, hash_weights

MARKER = "zqprivate"


def open_checkpoint(folder):
    return VlmCheckpoint(WeightsSource("vlm:tiny/smol", folder))


def add_settings(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


@pytest.mark.parametrize("sharded", [False, True])
def test_a_copy_holds_the_model_and_nothing_that_lay_beside_it(sharded, tiny_vlm, tmp_path):
    folder = shutil.copytree(tiny_vlm, tmp_path / "weights")
    original = open_checkpoint(tiny_vlm)
    if sharded:
        (folder / "model.safetensors").unlink()
        original.model().save_pretrained(folder, max_shard_size="50KB")
    for name in ("notes.txt", "captions.json", "model-backup.safetensors", "prompt.jinja"):
        (folder / name).write_text(MARKER)
    add_settings(folder / "config.json", _name_or_path=f"/home/{MARKER}")
    add_settings(folder / "tokenizer_config.json", name_or_path=f"/home/{MARKER}")
    open_checkpoint(folder).save(tmp_path / "copy")
    assert not any(MARKER.encode() in file.read_bytes() for file in (tmp_path / "copy").iterdir())
    copy = open_checkpoint(tmp_path / "copy")
    assert hash_weights(copy.model()) == hash_weights(original.model())
    assert ChatTemplate(copy).prompt_ids("Say it.") == ChatTemplate(original).prompt_ids("Say it.")


def test_code_beside_the_weights_is_neither_run_nor_offered(tiny_vlm, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_vlm, tmp_path / "weights")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = dict.fromkeys(("AutoConfig", "AutoModelForImageTextToText"), "own.Class")
    add_settings(folder / "config.json", auto_map=classes)
    add_settings(folder / "tokenizer_config.json", tokenizer_class="Own", auto_map={"AutoTokenizer": ["own.Own", None]})
    questions = []
    monkeypatch.setattr("builtins.input", lambda question: questions.append(question) or "y")
    checkpoint = open_checkpoint(folder)
    assert type(checkpoint.model()).__module__.startswith("transformers.")
    assert type(checkpoint.config()).__module__.startswith("transformers.")
    with pytest.raises(CapError, match="code of its own"):
        ChatTemplate(checkpoint).prompt_ids("")
    assert not questions
    assert not (tmp_path / "ran").exists()


@torch.no_grad()
def test_patches_keep_their_positions_in_16_bits(tiny_vlm):
    """27 patches on a side, as in SmolVLM-2.2B, whose fractions 16 bits cannot hold."""
    from transformers import Idefics3ForConditionalGeneration

    config = open_checkpoint(tiny_vlm).config()
    config.vision_config.image_size = 54
    config.vision_config.patch_size = 2
    config.scale_factor = 3
    torch.manual_seed(0)
    model = Idefics3ForConditionalGeneration(config).eval()
    model.model.vision_model.embeddings.position_embedding.weight.normal_()
    images = torch.randn(1, 3, 54, 54)
    expected = model.model.connector(model.model.vision_model(pixel_values=images).last_hidden_state)
    tower = SmolVlmTower(model)
    assert_near(tower(images), expected, 1e-5)
    assert_near(tower.bfloat16()(images.bfloat16()), expected, 0.05)
