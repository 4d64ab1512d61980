"""The graphs that are written by hand against transformers, and int8 against float32."""

import numpy as np
import onnx_ir as ir
import pytest
import torch
from transformers import AutoModelForImageTextToText

from cap.export.onnx import vlm_graphs
from cap.export.onnx.builder import Builder, new_model
from cap.export.onnx.int8 import quantise
from cap.export.programs.onnx_session import Graph


@pytest.fixture
def load(tmp_path):
    def load(model, precision="fp32"):
        if precision == "int8":
            quantise(model)
        ir.save(model, tmp_path / "graph.onnx")
        return Graph(tmp_path / "graph.onnx")

    return load


def relative_error(found, expected, axis=None):
    return np.linalg.norm(found - expected, axis=axis) / np.linalg.norm(expected, axis=axis)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("int8", 0.1)])
@torch.no_grad()
def test_a_padded_batch_with_a_cache_gives_the_logits_of_transformers(precision, tolerance, owners_vlm, load):
    model = AutoModelForImageTextToText.from_pretrained(owners_vlm.weights)
    random = torch.Generator().manual_seed(0)
    for weight in model.parameters():  # biases start at zero, and norms at one
        weight += 0.05 * torch.randn(weight.shape, generator=random)
    pixels = torch.randn(2, 1, 3, 32, 32, generator=random)
    ids = torch.randint(256, (2, 12), generator=random)
    ids[:, 3:7] = model.config.image_token_id
    mask = torch.ones_like(ids)
    mask[1, :2] = 0
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    expected = model(input_ids=ids, attention_mask=mask, position_ids=positions, pixel_values=pixels).logits.numpy()

    embeddings = load(vlm_graphs.embed_tokens(model), precision)({"input_ids": ids.numpy()})["inputs_embeds"]
    vision = load(vlm_graphs.vision_encoder(model), precision)
    embeddings[:, 3:7] = vision({"pixel_values": pixels.numpy()})["image_features"]
    decoder = load(vlm_graphs.decoder_model_merged(model), precision)
    cache = {name: np.zeros((2, 2, 0, 8), np.float32) for name in decoder.input_shapes if name.startswith("past")}
    for start, end in ((0, 8), (8, 11), (11, 12)):
        new = {"inputs_embeds": embeddings[:, start:end], "position_ids": positions[:, start:end].numpy()}
        outputs = decoder(cache | new | {"attention_mask": mask[:, :end].numpy()})
        assert relative_error(outputs.pop("logits")[:, 0], expected[:, end - 1]) < tolerance
        cache = {name.replace("present", "past_key_values"): values for name, values in outputs.items()}


def test_other_kinds_of_layer_are_not_supported(owners_vlm):
    config = AutoModelForImageTextToText.from_pretrained(owners_vlm.weights).config
    assert vlm_graphs.is_supported(config)
    config.vision_config.hidden_act = "relu"
    assert not vlm_graphs.is_supported(config)


@pytest.mark.parametrize("width", [64, 24, 7])
@pytest.mark.parametrize("kind", ["MatMul", "Gemm"])
def test_int8_survives_outliers_and_cannot_overflow_16_bits(kind, width, load):
    random = np.random.default_rng(0)
    weight = random.standard_normal((40, width), np.float32)
    bias = random.standard_normal(40, np.float32)
    x = random.standard_normal((6, width), np.float32)
    x[0] *= 1000
    x[1] = 0
    x[2:, 3] *= 30

    model = new_model()
    op = Builder(model.graph)
    rows = op.input("x", ["rows", width])
    y = op("Gemm", rows, weight, bias, transB=1) if kind == "Gemm" else op("Add", op("MatMul", rows, weight.T), bias)
    op.output("y", y, ["rows", 40])
    assert relative_error(load(model, "int8")({"x": x})["y"], x @ weight.T + bias, axis=1).max() < 0.03

    arrays = [value.const_value.numpy() for value in model.graph.initializers.values()]
    (integers,) = [array.astype(int) for array in arrays if array.size == weight.size]
    assert np.abs(integers).max() > 64
    assert 255 * np.abs(integers[:-1:2] + integers[1::2]).max() < 2**15
