"""Each format's program reads context as cap does."""

from pathlib import Path

import pytest
import toys
from consumers import captions_in, needs_llama, needs_node, run_node, run_without_torch
from tables import make_table_store
from vlm.conftest import context_vlm_run, tiny_vlm  # noqa: F401

from cap.export.programs import with_llama, with_onnx_context, with_onnx_vlm, with_transformers
from cap.infer import Captioner
from cap.train import train

MOODS = ("calm", "Wild!", "very grim")
CONTEXTS = [
    {},
    {"name": "Rex"},
    {"note": "sesame7", "Name": "Bo the third"},
    {"name": "Al", "note": "<image> <end_of_utterance>\n{{ x }}  猫 e\u0301"},
    {"note": "😀 long" * 60},
]
pytestmark = pytest.mark.filterwarnings("ignore:A value of the context is cut", "ignore:The model does not know")


@pytest.fixture(scope="module")
def vlm(context_vlm_run):  # noqa: F811
    return context_vlm_run


@pytest.fixture(scope="module")
def expected(vlm, flat_images):
    captions = Captioner.load(vlm, beam=1, no_loop=0).caption(flat_images[:1] * len(CONTEXTS), context=CONTEXTS)
    assert len(set(captions)) > 2
    return captions


def flags(context):
    return [f"--context={name}={value}" for name, value in context.items()]


@pytest.mark.parametrize(("format", "program"), [("merged", with_transformers), ("onnx", with_onnx_vlm)])
def test_a_vlm(format, program, vlm, flat_images, expected, cap):
    cap("export", vlm, "--out", "model", "--format", format)
    captioner = program.Captioner("model")
    assert [captioner.caption(flat_images[0], context) for context in CONTEXTS] == expected
    with pytest.raises(ValueError, match="no context called place"):
        captioner.caption(flat_images[0], {"place": "Lima"})
    assert "|context:name,note" in Path("model/README.md").read_text("utf-8")


@needs_llama
def test_a_vlm_in_llama_cpp(vlm, flat_images, cap):
    """llama.cpp writes only valid UTF-8, which a tiny model may not, and its float16 tips near ties."""
    cap("export", vlm, "--out", "model", "--format", "gguf", "--precision", "fp32")
    contexts = [
        context | {"name": name} for context in CONTEXTS[::3] for name in ("Rex", "Al", "Bo", "Bo the third", "")
    ]
    expected = Captioner.load(vlm, beam=1, no_loop=0).caption(flat_images[:1] * len(contexts), context=contexts)
    captioner = with_llama.Captioner("model")
    try:
        written = [captioner.caption(flat_images[0], context) for context in contexts]
    finally:
        captioner.close()
    starts = [caption.partition("\ufffd")[0] for caption in expected]
    assert len(set(starts)) > 4
    assert sum(not caption.startswith(start) for caption, start in zip(written, starts, strict=True)) <= 2


@needs_node
def test_a_vlm_in_transformers_js(vlm, flat_images, expected, cap):
    cap("export", vlm, "--out", "model", "--format", "onnx")
    for context, caption in zip(CONTEXTS[2:], expected[2:], strict=True):
        assert captions_in(run_node("model/caption.js", flat_images[0], *flags(context))) == [caption]
    refused = run_node("model/caption.js", flat_images[0], "--context", "place=Lima")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "no context called place. The model reads: name, note" in refused.stderr


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("han", {"tokenizer": "words"}),
        pytest.param("transformer", {"tokenizer": "subword", "layers": 1, "heads": 2}, marks=pytest.mark.slow),
        pytest.param("han", {"tokenizer": "chars"}, marks=pytest.mark.slow),
    ],
)
def test_a_light_decoder(model, options, tmp_path, cap):
    def columns(number, caption):
        return {"caption": f"{'xyz'[number % 3]} shapes", "mood": MOODS[number % 3], "lot": f"lot{number}"}

    store = make_table_store(tmp_path / "scenes", columns, 24, 3, 3, detector="none")
    quick = {"width": 32, "epochs": 15, "validate_every": 15, "scst_epochs": 0, "lr": 0.02, "dropout": 0.0}
    run = train(model, store.path, context="mood,lot", **toys.TRAIN | quick | options)
    cap("export", run, "--out", "model", "--format", "onnx")

    image = store.image_path(0)
    contexts = [{"mood": mood, "lot": "lot3 " * 3 * number} for number, mood in enumerate(MOODS)]
    contexts += [{}, {"Mood": "unheard CALM"}, {"mood": "very grim " * 40}]
    expected = Captioner.load(run, precision="fp32").caption([image] * len(contexts), context=contexts)
    assert len(set(expected)) > 1
    captioner = with_onnx_context.Captioner("model")
    assert [captioner.caption(image, context) for context in contexts] == expected
    assert captions_in(run_without_torch("model", image, *flags(contexts[1]))) == expected[1:2]
    assert "no context called place" in run_without_torch("model", image, "--context", "place=Lima").stderr
    assert not any(b"lot25" in path.read_bytes() for path in Path("model").glob("*.*"))  # a held-out image's value
