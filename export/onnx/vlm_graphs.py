"""A model of Idefics3's architecture as the three graphs of transformers.js, with its names for inputs and outputs.

The nodes are written one by one, which takes a second where tracing thirty layers takes minutes.
"""

import math
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from ...vision.backbones.vlm.towers import SmolVlmTower
from .builder import RUNTIME, Builder, new_model

_BATCH = "batch_size"  # transformers.js sizes the first, empty cache by this name
_NEW = "sequence_length"
_PAST = "past_sequence_length"
_ALL = "total_sequence_length"
_INT64 = ir.DataType.INT64


def is_supported(config: Any) -> bool:
    """Whether the graphs compute what a model of this configuration does."""
    text = config.text_config
    is_llama = text.model_type == "llama" and text.hidden_act == "silu"
    has_plain_positions = is_llama and text.rope_parameters["rope_type"] == "default"
    return has_plain_positions and config.vision_config.hidden_act == "gelu_pytorch_tanh"


def vision_encoder(model: Any) -> ir.Model:
    """From normalised pixels to the image's tokens."""
    built = new_model()
    op = Builder(built.graph)
    config = model.config.vision_config
    tower = SmolVlmTower(model)
    vision: Any = tower.vision
    size = config.image_size
    side = size // config.patch_size

    pixels = op("Reshape", op.input("pixel_values", [_BATCH, "num_images", 3, size, size]), [-1, 3, size, size])
    convolution = vision.embeddings.patch_embedding
    maps = op("Conv", pixels, convolution.weight, convolution.bias, strides=convolution.stride)
    x = op("Transpose", op("Reshape", maps, [0, 0, -1]), perm=[0, 2, 1])
    x = op("Add", x, vision.embeddings.position_embedding(tower.position_ids))
    for layer in vision.encoder.layers:
        attention = layer.self_attn
        normed = _layer_norm(op, layer.layer_norm1, x)
        projected = [_linear(op, each, normed) for each in (attention.q_proj, attention.k_proj, attention.v_proj)]
        attended = op("MultiHeadAttention", *projected, num_heads=config.num_attention_heads, domain=RUNTIME)
        x = op("Add", x, _linear(op, attention.out_proj, attended))
        hidden = _linear(op, layer.mlp.fc1, _layer_norm(op, layer.layer_norm2, x))
        x = op("Add", x, _linear(op, layer.mlp.fc2, op("FastGelu", hidden, domain=RUNTIME)))
    x = _layer_norm(op, vision.post_layernorm, x)

    # The pixel shuffle: each square of patches becomes one token.
    factor = model.config.scale_factor
    cells = side // factor
    squares = op("Reshape", x, [0, cells, factor, cells, factor * config.hidden_size])
    tokens = op("Reshape", op("Transpose", squares, perm=[0, 1, 3, 2, 4]), [0, cells * cells, -1])
    projection = model.model.connector.modality_projection.proj
    op.output("image_features", _linear(op, projection, tokens), ["images", cells * cells, projection.out_features])
    return built


def embed_tokens(model: Any) -> ir.Model:
    built = new_model()
    op = Builder(built.graph)
    table = model.model.text_model.embed_tokens.weight
    embeddings = op("Gather", table, op.input("input_ids", [_BATCH, _NEW], _INT64))
    op.output("inputs_embeds", embeddings, [_BATCH, _NEW, table.shape[1]])
    return built


def decoder_model_merged(model: Any) -> ir.Model:
    """From new tokens' embeddings and a cache, which may be empty, to the last token's logits and the next cache."""
    built = new_model()
    op = Builder(built.graph)
    language = model.model.text_model
    config = language.config
    x = op.input("inputs_embeds", [_BATCH, _NEW, config.hidden_size])
    attention = _CachedAttention(op, language)
    for number, layer in enumerate(language.layers):
        x = op("Add", x, attention(number, layer.self_attn, _rms_norm(op, layer.input_layernorm, x)))
        normed = _rms_norm(op, layer.post_attention_layernorm, x)
        gate = _linear(op, layer.mlp.gate_proj, normed)
        hidden = op("Mul", op("Mul", gate, op("Sigmoid", gate)), _linear(op, layer.mlp.up_proj, normed))
        x = op("Add", x, _linear(op, layer.mlp.down_proj, hidden))
    last = _rms_norm(op, language.norm, op("Gather", x, [-1], axis=1))
    op.output("logits", _linear(op, model.lm_head, last), [_BATCH, 1, config.vocab_size])
    built.graph.outputs.insert(0, built.graph.outputs.pop())
    return built


class _CachedAttention:
    """Llama's attention. The queries of the heads that share a key head are stacked, so no key is copied."""

    def __init__(self, op: Builder, language: Any) -> None:
        self.op = op
        self.heads = language.config.num_attention_heads
        self.key_heads = language.config.num_key_value_heads
        self.size = language.config.head_dim
        mask = op.input("attention_mask", [_BATCH, _ALL], _INT64)
        positions = op.input("position_ids", [_BATCH, _NEW], _INT64)

        frequencies = language.rotary_emb.inv_freq
        places = op("Cast", op("Unsqueeze", positions, [1, 3]), to=ir.DataType.FLOAT)
        angles = op("Mul", places, torch.cat([-frequencies, frequencies]))  # [batch, 1, new, size]
        self.cos = op("Cos", angles)
        self.sin = op("Sin", angles)

        # A token sees the unmasked ones up to itself.
        total = op("Gather", op("Shape", mask), np.int64(1))
        first_new = op("Sub", total, op("Gather", op("Shape", positions), np.int64(1)))
        queries = op("Tile", op("Range", first_new, total, np.int64(1)), [self.heads // self.key_heads])
        is_earlier = op("LessOrEqual", op("Range", np.int64(0), total, np.int64(1)), op("Unsqueeze", queries, [1]))
        is_seen = op("And", is_earlier, op("Cast", op("Unsqueeze", mask, [1, 2]), to=ir.DataType.BOOL))
        self.bias = op("Where", is_seen, 0.0, -1e30)  # [batch, 1, stacked queries, all]

    def __call__(self, number: int, layer: Any, x: ir.Value) -> ir.Value:
        op = self.op
        queries = self._rotate(self._split_heads(layer.q_proj, x))
        keys = self._extend_cache(f"{number}.key", self._rotate(self._split_heads(layer.k_proj, x)))
        values = self._extend_cache(f"{number}.value", self._split_heads(layer.v_proj, x))
        stacked = op("Reshape", queries, [0, self.key_heads, -1, self.size])
        scores = op("Div", op("MatMul", stacked, op("Transpose", keys, perm=[0, 1, 3, 2])), math.sqrt(self.size))
        attended = op("MatMul", op("Softmax", op("Add", scores, self.bias)), values)
        by_token = op("Transpose", op("Reshape", attended, [0, self.heads, -1, self.size]), perm=[0, 2, 1, 3])
        return _linear(op, layer.o_proj, op("Reshape", by_token, [0, 0, -1]))

    def _split_heads(self, projection: Any, x: ir.Value) -> ir.Value:
        """[batch, heads, new, size]"""
        op = self.op
        return op("Transpose", op("Reshape", _linear(op, projection, x), [0, 0, -1, self.size]), perm=[0, 2, 1, 3])

    def _rotate(self, x: ir.Value) -> ir.Value:
        op = self.op
        first, second = op.node("Split", x, axis=-1, num_outputs=2, outputs=2).outputs
        return op("Add", op("Mul", x, self.cos), op("Mul", op("Concat", second, first, axis=-1), self.sin))

    def _extend_cache(self, name: str, new: ir.Value) -> ir.Value:
        past = self.op.input(f"past_key_values.{name}", [_BATCH, self.key_heads, _PAST, self.size])
        present = self.op("Concat", past, new, axis=2)
        self.op.output(f"present.{name}", present, [_BATCH, self.key_heads, _ALL, self.size])
        return present


def _linear(op: Builder, layer: Any, x: ir.Value) -> ir.Value:
    product = op("MatMul", x, layer.weight.T)
    return product if layer.bias is None else op("Add", product, layer.bias)


def _layer_norm(op: Builder, norm: Any, x: ir.Value) -> ir.Value:
    return op("LayerNormalization", x, norm.weight, norm.bias, epsilon=norm.eps)


def _rms_norm(op: Builder, norm: Any, x: ir.Value) -> ir.Value:
    mean_square = op("ReduceMean", op("Mul", x, x), [-1])
    return op("Mul", op("Div", x, op("Sqrt", op("Add", mean_square, float(norm.variance_epsilon)))), norm.weight)
