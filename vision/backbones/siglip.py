"""SigLIP's vision tower (Zhai et al., 2023), under the tensor names that transformers gives it.

Importing transformers takes longer than everything else in captioning a photograph, so cap runs this tower itself.
"""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.files import write_json
from ..weights import WEIGHTS_FILE, WeightsSource, hub_file, save_tensors


@dataclass(frozen=True)
class SiglipConfig:
    """The entries of `config.json`, which leaves out those that have these values."""

    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    image_size: int = 224
    patch_size: int = 16
    layer_norm_eps: float = 1e-6
    hidden_act: str = "gelu_pytorch_tanh"
    vision_use_head: bool = True


def load_siglip(source: WeightsSource, repository: str, settings: dict[str, Any]) -> "SiglipTower | None":
    """The tower that `config.json`'s `settings` describe. None leaves an unusual one to transformers."""
    from huggingface_hub.errors import EntryNotFoundError

    settings = settings.get("vision_config") or settings
    config = SiglipConfig(**{key: value for key, value in settings.items() if hasattr(SiglipConfig, key)})
    with source.reading(f"https://huggingface.co/{repository}"):
        try:
            path = source.path / WEIGHTS_FILE if source.path else hub_file(repository, WEIGHTS_FILE)
        except EntryNotFoundError:
            return None
        if config.hidden_act != SiglipConfig.hidden_act or not path.exists():
            return None
        with safetensors.safe_open(path, "pt") as file:
            names = [name for name in file.offset_keys() if not name.startswith(("text_model.", "logit_"))]
            tensors = {name.removeprefix("vision_model."): file.get_tensor(name).float() for name in names}
        with torch.device("meta"):
            tower = SiglipTower(config)
    source.fill(tower, tensors, unused=("embeddings.position_ids",))
    return tower.eval()


class SiglipTower(nn.Module):
    def __init__(self, config: SiglipConfig) -> None:
        super().__init__()
        self.config = config
        self.embeddings = _Embeddings(config)
        self.encoder = nn.Module()
        self.encoder.layers = nn.Sequential(*(_Layer(config) for _ in range(config.num_hidden_layers)))
        self.post_layernorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.head = _AttentionPool(config) if config.vision_use_head else None

    def forward(self, images: Tensor) -> Tensor:
        """Normalised [images, 3, size, size] to [images, patches, width]. `head` pools those."""
        return self.post_layernorm(self.encoder.get_submodule("layers")(self.embeddings(images)))

    def save(self, folder: Path) -> None:
        write_json(folder / "config.json", {"model_type": "siglip_vision_model", **dataclasses.asdict(self.config)})
        save_tensors(self, folder)


class _Embeddings(nn.Module):
    def __init__(self, config: SiglipConfig) -> None:
        super().__init__()
        self.side = config.image_size // config.patch_size
        self.patch_embedding = nn.Conv2d(3, config.hidden_size, config.patch_size, stride=config.patch_size)
        self.position_embedding = nn.Embedding.from_pretrained(torch.empty(self.side**2, config.hidden_size))

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patch_embedding(images)
        positions = self.position_embedding.weight.T.reshape(1, -1, self.side, self.side)
        if patches.shape[2:] != positions.shape[2:]:
            positions = F.interpolate(positions, patches.shape[2:], mode="bicubic")
        return (patches + positions).flatten(2).transpose(1, 2)


class _Layer(nn.Module):
    def __init__(self, config: SiglipConfig) -> None:
        super().__init__()
        self.layer_norm1 = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.self_attn = _Attention(config)
        self.layer_norm2 = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.mlp = _Mlp(config)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.self_attn(self.layer_norm1(x))
        return x + self.mlp(self.layer_norm2(x))


class _Attention(nn.Module):
    def __init__(self, config: SiglipConfig) -> None:
        super().__init__()
        self.heads, width = config.num_attention_heads, config.hidden_size
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        projections = (self.q_proj, self.k_proj, self.v_proj)
        query, key, value = (layer(x).unflatten(2, (self.heads, -1)).transpose(1, 2) for layer in projections)
        return self.out_proj(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))


class _Mlp(nn.Module):
    def __init__(self, config: SiglipConfig) -> None:
        super().__init__()
        self.fc1 = nn.Linear(config.hidden_size, config.intermediate_size)
        self.fc2 = nn.Linear(config.intermediate_size, config.hidden_size)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(F.gelu(self.fc1(x), approximate="tanh"))


class _AttentionPool(nn.Module):
    def __init__(self, config: SiglipConfig) -> None:
        super().__init__()
        self.probe = nn.Parameter(torch.empty(1, 1, config.hidden_size))
        self.attention = nn.MultiheadAttention(config.hidden_size, config.num_attention_heads, batch_first=True)
        self.layernorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.mlp = _Mlp(config)

    def forward(self, tokens: Tensor) -> Tensor:
        pooled = self.attention(self.probe.repeat(len(tokens), 1, 1), tokens, tokens)[0]
        return (pooled + self.mlp(self.layernorm(pooled)))[:, 0]
