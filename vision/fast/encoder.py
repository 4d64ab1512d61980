"""Replaces the layers of SigLIP's encoder, which is SmolVLM's too, by one int8 kernel where the processor has it."""

from typing import Any

from torch import Tensor, nn

from ...native.encoder import EncoderLayer, Int8Encoder, can_encode

_ENCODERS = ("SiglipEncoder", "Idefics3Encoder", "SmolVLMEncoder")


def fuse_encoders(network: nn.Module) -> None:
    """In place."""
    encoders: list[Any] = [module for module in network.modules() if type(module).__name__ in _ENCODERS]
    for encoder in encoders:
        config = encoder.config
        fits = can_encode(config.hidden_size, config.intermediate_size, config.num_attention_heads)
        if fits and config.hidden_act == "gelu_pytorch_tanh":
            encoder.layers = nn.ModuleList([_AllLayers(encoder.layers)])


class _AllLayers(nn.Module):
    def __init__(self, layers: Any) -> None:
        super().__init__()
        self.encode = Int8Encoder([_parts(layer) for layer in layers])

    def forward(self, tokens: Tensor, mask: None, **options: Any) -> Tensor:
        assert mask is None
        return self.encode(tokens)


def _parts(layer: Any) -> EncoderLayer:
    attention = layer.self_attn
    return EncoderLayer(
        norms=(layer.layer_norm1, layer.layer_norm2),
        linears=(
            attention.q_proj,
            attention.k_proj,
            attention.v_proj,
            attention.out_proj,
            layer.mlp.fc1,
            layer.mlp.fc2,
        ),
    )
