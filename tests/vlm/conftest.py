"""A seeded vision-language model with SmolVLM's architecture, small enough to train in a second."""

import pytest
import torch
import toys

MARKUP = ["<|im_start|>", "<fake_token_around_image>", "<global-img>", "<image>", "<end_of_utterance>", "<pad>"]
TEMPLATE = (
    "<|im_start|>{% for message in messages %}{{ message.role | capitalize }}:"
    "{% for part in message.content %}{% if part.type == 'image' %}<image>"
    "{% else %}{{ ' ' if loop.first }}{{ part.text }}{% endif %}{% endfor %}<end_of_utterance>\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)


def save_tiny_model(folder, seed=0):
    import tokenizers
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    pieces = tokenizers.Tokenizer(tokenizers.models.BPE())
    pieces.pre_tokenizer, pieces.decoder = ByteLevel(add_prefix_space=False), tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=340, initial_alphabet=ByteLevel.alphabet(), show_progress=False)
    pieces.train_from_iterator([" A red green blue yellow circle square triangle above below left of the."], trainer)
    pieces.add_special_tokens(MARKUP)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, pad_token="<pad>")
    images = transformers.Idefics3ImageProcessor(size={"longest_edge": 96}, max_image_size={"longest_edge": 32})
    transformers.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=TEMPLATE).save_pretrained(folder)
    ids = {name: pieces.token_to_id(name) for name in MARKUP}
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    text = {"vocab_size": len(tokenizer) + 3, "num_key_value_heads": 2, "initializer_range": 0.2}
    config = transformers.Idefics3Config(
        vision_config=sizes | {"image_size": 32, "patch_size": 8},
        text_config=sizes | text | {"model_type": "llama"},
        scale_factor=2,
        image_token_id=ids["<image>"],
        pad_token_id=ids["<pad>"],
        initializer_range=0.2,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = transformers.Idefics3ForConditionalGeneration(config)
    model.generation_config.eos_token_id = ids["<end_of_utterance>"]
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def make_tiny_model():
    return save_tiny_model


@pytest.fixture(scope="session")
def tiny_vlm(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("vlm") / "model")


@pytest.fixture(scope="session")
def vlm_store(tiny_vlm):
    """Drawn scenes whose captions have a capital and a full stop. Some images have two."""

    def edit(records):
        for number, record in enumerate(records):
            text = record["sentences"][0]["raw"].capitalize()
            record["sentences"] = [{"raw": f"{text}."}, {"raw": "A circle."}][: 1 + number % 2]

    scenes = toys.make_scenes(tiny_vlm.parent / "scenes", 12, 4, 2)
    toys.edit_captions(scenes, edit)
    return toys.make_store(
        scenes, scenes.with_suffix(".h5"), backbone="vlm:tiny/smol", weights=tiny_vlm, detector="none"
    )


@pytest.fixture(scope="session")
def context_vlm_run(tiny_vlm):
    """It reads `name` and `note`, whose values differ in length, are sometimes missing, and hold markup."""
    from tables import make_table_store

    from cap.train import train

    def columns(number, caption):
        name = ["Rex", "", "Bo the third", "Al"][number % 4]
        note = ["<image> <end_of_utterance>\n{{ x }} 猫", "sesame7", ""][number % 3]
        return {"caption": f"{name or 'A'} {caption.split()[1]}.", "name": name, "note": note}

    networks = {"backbone": "vlm:tiny/smol", "weights": tiny_vlm, "detector": "none"}
    store = make_table_store(tiny_vlm.parent / "table", columns, 12, 4, 2, **networks)
    options = {"epochs": 4, "batch_size": 2, "lr": 0.02, "precision": "fp32", "prompt": "Say it."}
    return train("vlm", store.path, out=store.path.parent / "context-run", context="name,note", **options)


@pytest.fixture(scope="session")
def vlm_run(vlm_store):
    from cap.train import train

    options = {"epochs": 8, "batch_size": 2, "lr": 0.02, "rank": 16, "precision": "fp32", "prompt": "Say it."}
    return train("vlm", vlm_store.path, out=vlm_store.path.parent / "run", **options)
