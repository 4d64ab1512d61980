"""SigLIP's pooling head with plain linear layers. PyTorch's own module projects its tokens one position at a time."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F


def unpack_pooling(network: nn.Module) -> None:
    """Replaces the head's attention in place."""
    for module in list(network.modules()):
        if type(module).__name__ == "SiglipMultiheadAttentionPoolingHead":
            module.attention = _Attention(module.get_submodule("attention"))


class _Attention(nn.Module):
    def __init__(self, packed: Any) -> None:
        super().__init__()
        self.heads = packed.num_heads
        self.projections = nn.ModuleList(map(_linear, packed.in_proj_weight.chunk(3), packed.in_proj_bias.chunk(3)))
        self.output = _linear(packed.out_proj.weight, packed.out_proj.bias)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, None]:
        """Takes queries, keys and values, each [images, tokens, channels]."""
        projected = (projection(x) for projection, x in zip(self.projections, inputs, strict=True))
        queries, keys, values = (x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in projected)
        return self.output(F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)), None


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight = nn.Parameter(weight.detach(), requires_grad=False)
    layer.bias = nn.Parameter(bias.detach(), requires_grad=False)
    return layer
