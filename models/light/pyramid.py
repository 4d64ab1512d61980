"""HAN's pyramid of features: patches, objects and concepts, each brought to the decoder's width."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...core.errors import require
from ...core.settings import Settings, setting
from ...core.store.loader import Features
from ...text.tokenizers import END
from ..decoder import Decoder, Shapes
from ..layers import Dropout, Linear
from ..memory import Memory

LEVELS = {"patch": {"grid"}, "object": {"objects", "count"}, "text": {"concepts"}}  # the features that each reads
LEVEL_KINDS = {"patch": "grid", "object": "objects", "text": "concepts"}  # the kind of feature set that each needs
SHOWN_AS = {"patch": "patches", "object": "objects", "text": "concepts"}
LARGE = 20_000  # training images from which the papers' widths pay
_LEVELS_OF_OPTION = {
    "positions": ["patch"],
    "spare_slots": ["object", "text"],
    "concept_vectors": ["text"],
    "retrieval": ["text"],
}


@dataclass(frozen=True, kw_only=True)
class WidthOptions(Settings):
    width: int = setting(512, "The width of embeddings, projected features and states.", low=2, high=8192)
    dropout: float = setting(0.5, "The share of values dropped in training.", high=0.95)
    normalise: bool = setting(
        True, "Layer-normalise projected features and the output, and scale the embeddings.", hidden=True
    )


@dataclass(frozen=True, kw_only=True)
class PyramidOptions(WidthOptions):
    levels: str = setting(
        "patch,object,text",
        "What to attend to: any of patch, object and text, with commas. Default: those that the store has.",
    )
    concept_vectors: str = setting(
        "words",
        "Embed concepts as the decoder's words, take the store's vectors, or read only --context at the text level.",
        choices=("words", "cached", "none"),
    )
    positions: bool = setting(True, "Add a learned vector for each patch's place.", hidden=True)
    spare_slots: bool = setting(
        False, "Let objects' attention turn to the global feature, and text's to the state, as `--recipe paper` does."
    )
    retrieval: bool = setting(False, "Add the captions of the most similar training images to the text level.")

    def __post_init__(self) -> None:
        super().__post_init__()
        named = [level.strip() for level in self.levels.split(",")]
        require(LEVELS.keys() >= set(named), f"--levels {self.levels}: choose from patch, object and text.")
        object.__setattr__(self, "levels", ",".join(level for level in LEVELS if level in named))

    @property
    def level_names(self) -> list[str]:
        return self.levels.split(",")

    @property
    def has_concepts(self) -> bool:
        return "text" in self.level_names and self.concept_vectors != "none"


@dataclass(frozen=True, kw_only=True)
class HeadOptions(PyramidOptions):
    heads: int = setting(8, "Attention heads.", low=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.width % (2 * self.heads) == 0, f"--width {self.width}: must be a multiple of twice --heads.")


class PyramidDecoder(Decoder):
    """A decoder that attends to the levels which its `PyramidOptions` name."""

    @classmethod
    def reads(cls, options: PyramidOptions) -> set[str]:
        fields = {"mean"}.union(*(LEVELS[level] for level in options.level_names))
        if not options.has_concepts:
            return fields - {"concepts"}
        return fields | {"retrieved"} if options.retrieval else fields

    @classmethod
    def takes_context(cls, options: PyramidOptions) -> bool:
        return "text" in options.level_names

    @classmethod
    def for_features(cls, kinds: set[str]) -> Mapping[str, Any]:
        """Of the default levels, those that the store has features for. Context alone can fill the text level."""
        available = [level for level, kind in LEVEL_KINDS.items() if kind in kinds]
        context_alone = "context" in kinds and "text" not in available
        if context_alone:
            available.append("text")
        wanted = cls.Options().level_names
        usable = [level for level in wanted if level in available] or available[:1]
        if context_alone:
            return {"levels": ",".join(usable), "concept_vectors": "none"}
        return {"levels": ",".join(usable)} if usable and usable != wanted else {}

    @classmethod
    def unused_options(cls, options: PyramidOptions) -> Mapping[str, str]:
        unused = {} if options.has_concepts else {"retrieval": "concepts"}
        return unused | {
            name: f"{' or '.join(levels)} among --levels"
            for name, levels in _LEVELS_OF_OPTION.items()
            if set(levels).isdisjoint(options.level_names)
        }


class Projection(nn.Module):
    def __init__(self, channels: int, options: WidthOptions) -> None:
        super().__init__()
        self.linear = Linear(channels, options.width)
        self.norm = nn.LayerNorm(options.width) if options.normalise else nn.Identity()
        self.dropout = Dropout(options.dropout)

    def forward(self, features: Tensor) -> Tensor:
        projected = self.linear(features)
        normalised = self.norm(projected).to(projected.dtype)  # CUDA's autocast would leave it in float32
        return self.dropout(normalised.relu())


class ContextSlots(nn.Module):
    """The context as slots of the text level: for each column, one for the whole value and one for each token."""

    def __init__(self, columns: int, options: WidthOptions) -> None:
        super().__init__()
        self.columns = nn.Parameter(0.1 * torch.randn(columns, 1, options.width))
        self.pairs = Projection(2 * options.width, options)
        self.dropout = Dropout(options.dropout)

    def forward(self, tokens: Tensor, embedding: nn.Embedding) -> tuple[Tensor, Tensor]:
        """From [images, columns, tokens] to [images, slots, width], and [images, slots] that marks the empty ones.

        The slot of a whole value is never empty: without tokens, it says that the column's value is missing.
        """
        whole = self.dropout(_mean_embedding(tokens, embedding))[:, :, None]
        slots = torch.cat([whole, self.pairs(_pair_embeddings(tokens, embedding))], dim=2) + self.columns
        return slots.flatten(1, 2), F.pad(tokens == END, (1, 0)).flatten(1)


def _mean_embedding(tokens: Tensor, embedding: nn.Embedding) -> Tensor:
    """From [..., tokens], padded with END, to [..., width]."""
    real = (tokens != END)[..., None]
    return (embedding(tokens) * real).sum(dim=-2) / real.sum(dim=-2).clamp(min=1)


def _pair_embeddings(tokens: Tensor, embedding: nn.Embedding) -> Tensor:
    """[..., tokens, 2 * width]: each token with the one before it, so that attention can follow a phrase."""
    return embedding(torch.stack([F.pad(tokens, (1, -1), value=END), tokens], dim=-1)).flatten(-2)


class Pyramid(nn.Module):
    concept_table: Tensor

    def __init__(self, shapes: Shapes, options: PyramidOptions) -> None:
        super().__init__()
        self.levels = options.level_names
        self.dropout = Dropout(options.dropout)
        self.whole = Projection(shapes.mean_channels, options)
        self.patch = Projection(shapes.channels, options) if "patch" in self.levels else None
        self.object = Projection(shapes.object_channels, options) if "object" in self.levels else None
        self.text = None
        self.positions = None
        self.retrieved = None
        self.spare_slots = options.spare_slots
        if self.patch and options.positions:
            self.positions = nn.Parameter(0.1 * torch.randn(shapes.cells, options.width))
        self.has_concepts = options.has_concepts
        self.context = ContextSlots(shapes.context_columns, options) if shapes.context_columns else None
        require(
            "text" not in self.levels or self.has_concepts or self.context,
            "--concept-vectors none: without --context, the text level is empty. Leave text out of --levels.",
        )
        if self.has_concepts:
            cached = options.concept_vectors == "cached"
            table = shapes.concept_embeddings if cached else shapes.concept_tokens
            assert table is not None
            self.register_buffer("concept_table", table, persistent=False)
            self.text = Projection(table.shape[1], options) if cached else None
            self.retrieved = Projection(2 * options.width, options) if options.retrieval else None

    def forward(self, features: Features, embedding: nn.Embedding) -> dict[str, Tensor]:
        """`global` [images, width], and [images, slots, width] for each level.

        `<level> missing`, [images, slots], marks empty slots. The first object slot is the global feature: without
        `spare_slots`, it stands in only where nothing was detected.
        """
        out = {"global": self.whole(features.mean)}
        if self.patch:
            patches = self.patch(features.grid)
            out["patch"] = patches if self.positions is None else patches + self.positions.to(patches.dtype)
        if self.object:
            assert features.count is not None
            out["object"] = torch.cat([out["global"][:, None], self.object(features.objects)], dim=1)
            slots = torch.arange(out["object"].shape[1], device=features.count.device)
            count = features.count[:, None]
            out["object missing"] = slots > count
            if not self.spare_slots:
                out["object missing"] |= (slots == 0) & (count > 0)
        if self.text:
            out["text"] = self.text(self.concept_table[features.concepts])
        elif self.has_concepts:
            tokens = self.concept_table[features.concepts]  # several for a word, unless the tokens are words
            out["text"] = self.dropout(_mean_embedding(tokens, embedding))
        if self.retrieved:
            assert features.retrieved is not None
            slots = self.retrieved(_pair_embeddings(features.retrieved, embedding).flatten(1, 2))
            out |= _extend_text(out, slots, features.retrieved.flatten(1) == END)
        if self.context:
            out |= _extend_text(out, *self.context(features.context, embedding))
        dtype = out["global"].dtype
        return {name: tensor.to(dtype) if tensor.is_floating_point() else tensor for name, tensor in out.items()}

    def show(self, memory: Memory, weights: Tensor) -> None:
        """Offers [images, per_image, slots] of attention, which ends with the levels' slots, to `--explain`."""
        sizes = [memory[level].shape[1] for level in self.levels]
        shares = memory.ungroup(weights)[:, -sum(sizes) :].split(sizes, dim=-1)
        for level, share in zip(self.levels, shares, strict=True):
            memory.show(SHOWN_AS[level], share[:, 1:] if level == "object" else share)


def _extend_text(levels: Mapping[str, Tensor], slots: Tensor, missing: Tensor) -> dict[str, Tensor]:
    """The text level, with more slots after those that it has."""
    if "text" not in levels:
        return {"text": slots, "text missing": missing}
    earlier = levels.get("text missing", missing.new_zeros(levels["text"].shape[:2]))
    return {"text": torch.cat([levels["text"], slots], dim=1), "text missing": torch.cat([earlier, missing], dim=1)}


class Slots(Pyramid):
    """The levels as one set of vectors, for multi-head attention. The global feature is among them."""

    def forward(self, features: Features, embedding: nn.Embedding) -> dict[str, Tensor]:
        """Adds `slots`, [images, slots, width], and `visible`, [images, 1, 1, slots], which is False for empty ones."""
        out = super().forward(features, embedding)
        parts = {} if self.object else {"global": out["global"][:, None]}
        parts |= {level: out[level] for level in self.levels}
        visible = {level: torch.ones_like(part[..., 0], dtype=torch.bool) for level, part in parts.items()}
        if self.object:
            assert features.count is not None
            visible["object"] = visible["object"].cumsum(dim=1) <= features.count[:, None] + 1
        if "text missing" in out:
            visible["text"] = ~out["text missing"]
        slots = torch.cat(list(parts.values()), dim=1)
        return out | {"slots": slots, "visible": torch.cat(list(visible.values()), dim=1)[:, None, None]}
