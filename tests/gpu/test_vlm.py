"""`vlm` from extraction to the server, with seeded weights in SmolVLM-256M's shapes."""

import itertools
import json
import math
import string

import numpy as np
import pytest
import torch
import toys
import transformers
from PIL import Image
from vlm.conftest import save_tiny_model

from cap.infer import Captioner
from cap.train import train
from cap.trained.run import Run
from cap.vision.backbones import load_backbone

pytestmark = pytest.mark.gpu

MODEL = "vlm:seeded/smolvlm"
PARAMETERS = 256_484_928
VISION = {
    **{"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12},
    **{"image_size": 512, "patch_size": 16},
}
TEXT = {
    **{"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9},
    **{"num_key_value_heads": 3, "vocab_size": 49_280, "model_type": "llama"},
}
SMALL_VISION = {"num_hidden_layers": 1, "image_size": 128}
SMALL_TEXT = {"num_hidden_layers": 2, "vocab_size": 2000}


def make_config(small, **ids):
    vision = VISION | SMALL_VISION if small else VISION
    text = TEXT | SMALL_TEXT if small else TEXT
    return transformers.Idefics3Config(vision_config=vision, text_config=text, scale_factor=4, **ids)


def fill_vocabulary(path, size):
    """Adds made-up words to a tokenizer's file."""
    content = json.loads(path.read_text("utf-8"))
    vocabulary = content["model"]["vocab"]
    vocabulary |= {token["content"]: token["id"] for token in content["added_tokens"]}
    words = ("Ġq" + "".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=4))
    vocabulary |= dict(zip(words, range(len(vocabulary), size), strict=False))
    path.write_text(json.dumps(content), "utf-8")


@pytest.fixture(scope="module")
def weights(small, tmp_path_factory):
    """The tiny model's tokenizer and template, around a model of the real size."""
    folder = save_tiny_model(tmp_path_factory.mktemp("vlm") / "model")
    tiny = transformers.AutoConfig.from_pretrained(folder)
    generation = transformers.GenerationConfig.from_pretrained(folder)
    config = make_config(small, image_token_id=tiny.image_token_id, pad_token_id=tiny.pad_token_id)
    side = config.vision_config.image_size
    processor = transformers.AutoProcessor.from_pretrained(folder)
    processor.image_processor = transformers.Idefics3ImageProcessor(
        size={"longest_edge": 4 * side}, max_image_size={"longest_edge": side}
    )
    processor.image_seq_len = (side // 64) ** 2
    processor.save_pretrained(folder)
    fill_vocabulary(folder / "tokenizer.json", config.text_config.vocab_size)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.Idefics3ForConditionalGeneration(config)
    model.generation_config = generation
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def pictures(weights, small):
    return toys.make_scenes(weights.parent / "scenes", *((8, 2, 2) if small else (64, 8, 8)))


@pytest.fixture(scope="module")
def store(pictures, weights, device):
    return toys.extract(
        pictures, out=pictures.with_suffix(".h5"), preset="vlm", backbone=MODEL, weights=weights, device=device
    )


@pytest.fixture(scope="module")
def tune(store, device):
    """Gives the run of a precision."""

    def run_of(precision):
        out = store.path.parent / precision
        options = {"epochs": 2, "scst_epochs": 1, "samples": 2, "max_words": 10, "lr": 1e-3, "stop_on": "loss"}
        return out if out.exists() else train("vlm", store.path, out=out, device=device, precision=precision, **options)

    return run_of


def test_the_full_size_is_smolvlms(device):
    with torch.device("meta"):
        assert transformers.Idefics3ForConditionalGeneration(make_config(small=False)).num_parameters() == PARAMETERS


def test_image_tokens_equal_those_of_float32_on_the_cpu(store, pictures, weights):
    (features,) = store.sets_of("grid")
    plain = load_backbone(MODEL, weights=weights, device=torch.device("cpu"), precision="fp32")
    pixels = plain.prepare(Image.open(pictures / store.index.files[1]).convert("RGB"))
    expected = plain.extract(pixels[None], [])["grid"].float().numpy()
    assert np.linalg.norm(store.read(features.name, "grid", [1]) - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_tuning_and_captioning_in_mixed_precision(precision, tune, pictures, device, record_property):
    run = Run(tune(precision))
    steps = [record for record in run.log.of("xe") if record.epoch]
    assert steps[-1].loss < steps[0].loss
    assert steps[-1].val_loss < run.log.untuned.val_loss
    assert [math.isfinite(record.reward) for record in run.log.of("scst") if record.epoch] == [True]
    captioner = Captioner.load(run.folder, device=device, precision=precision)
    assert all(math.isfinite(found[0][1]) for found in captioner.candidates(sorted(pictures.glob("images/*"))[:2]))
    record_property("seconds_an_epoch", steps[-1].seconds)


def test_the_servers_batches(tune, pictures, check_batching):
    check_batching(tune("bf16"), sorted(pictures.glob("images/*"))[:3])
