import numpy as np
import pytest
import torch
import transformers
from PIL import Image as Picture
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from cap.core.errors import CapError
from cap.evaluate import score
from cap.evaluate.corpus import Image, MetricSettings, ReferenceSet
from cap.evaluate.metrics import clipscore

WORDS = ["<pad>", "<unk>", "a", "photo", "depicts", "red", "blue", "dog", "cat", "<end>"]
PREDICTIONS = {"0.png": "A red dog", "1.png": "a cat", "2.png": "blue blue cat dog"}
REFERENCES = {"0.png": ["a dog", "red"], "1.png": ["a cat"], "2.png": ["a red cat", "dog", "blue"]}
TINY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def save_model(kind, folder):
    """A small seeded model with its processor, as its publisher would ship them."""
    torch.manual_seed(SEEDS[kind])
    text = TINY | {
        "vocab_size": 10,
        "max_position_embeddings": 12,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 9,
    }
    vision = TINY | {"image_size": 16, "patch_size": 8}
    config = getattr(transformers, f"{kind}Config")(text_config=text, vision_config=vision)
    model = getattr(transformers, f"{kind}Model")(config).eval()
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("$A <end>", special_tokens=[("<end>", 9)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<end>")
    side = {"height": 16, "width": 16}
    sizes = {"size": {"shortest_edge": 16}, "crop_size": side} if kind == "CLIP" else {"size": side}
    images = getattr(transformers, f"{kind}ImageProcessor")(**sizes)
    processor = getattr(transformers, f"{kind}Processor")(image_processor=images, tokenizer=tokenizer)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


SEEDS = {"CLIP": 0, "Siglip": 0}


@pytest.fixture
def images(tmp_path):
    (tmp_path / "photos/deep").mkdir(parents=True)
    random = np.random.default_rng(0)
    pictures = {name: Picture.fromarray(random.integers(256, size=(20, 30, 3), dtype=np.uint8)) for name in PREDICTIONS}
    for name, picture in pictures.items():
        picture.save(tmp_path / "photos/deep" / name)
    return pictures


@torch.no_grad()
@pytest.mark.parametrize(("kind", "padding"), [("CLIP", {}), ("Siglip", {"padding": "max_length", "max_length": 12})])
def test_equals_the_papers_equations_one_caption_at_a_time(kind, padding, images, tmp_path):
    model, processor = save_model(kind, tmp_path / "tiny")

    def embed(name, caption):
        tokens = processor.tokenizer(f"a photo depicts {caption.lower()}", return_tensors="pt", **padding).input_ids
        found = model(input_ids=tokens, **processor.image_processor(images[name], return_tensors="pt"))
        return found.image_embeds[0], found.text_embeds[0]

    plain, with_references = {}, {}
    for name, caption in PREDICTIONS.items():
        image, text = embed(name, caption)
        plain[name] = 2.5 * max(float(image @ text), 0)
        nearest = max(0, *(float(embed(name, reference)[1] @ text) for reference in REFERENCES[name]))
        with_references[name] = 2 * plain[name] * nearest / (plain[name] + nearest)
    assert max(plain.values()) > 0.01

    options = {"images": tmp_path / "photos", "clip_model": str(tmp_path / "tiny"), "device": "cpu"}
    found = score(PREDICTIONS, REFERENCES, metrics="clipscore", **options)
    assert found.per_image["CLIPScore[tiny]"] == pytest.approx(plain, abs=1e-5)
    assert found.per_image["RefCLIPScore[tiny]"] == pytest.approx(with_references, abs=1e-5)
    assert "|clipscore:tiny-" in found.signature

    alone = score(PREDICTIONS | {"1.png": "cat " * 20}, metrics="clipscore", **options)
    assert list(alone.scores) == ["CLIPScore[tiny]"]
    assert "first 12 tokens of 1 " in alone.notes[0]

    images = [Image(name, name, []) for name in PREDICTIONS]
    metric = clipscore.ClipScore(ReferenceSet(images, settings=MetricSettings(**options)))
    texts, expected = [PREDICTIONS["2.png"], PREDICTIONS["0.png"]], [plain["2.png"], plain["0.png"]]
    assert metric.reward(texts, [2, 0]) == pytest.approx(expected, abs=1e-5)
    (tmp_path / "photos/deep/0.png").unlink()  # each image is read once
    assert metric.reward(texts, [2, 0]) == pytest.approx(expected, abs=1e-5)


def test_a_missing_image_is_refused_and_another_kind_of_model_is_skipped(images, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    options = {"metrics": "rouge,clipscore", "images": tmp_path / "photos", "clip_model": str(tmp_path)}
    found = score(PREDICTIONS, REFERENCES, **options)
    assert list(found.scores) == ["ROUGE_L"]
    assert "a model of type bert" in found.skipped["CLIPSCORE"]
    with pytest.raises(CapError, match=r"no image, or several, for 7\.png"):
        score({"7.png": "a dog"}, {"7.png": ["a dog"]}, **options)
