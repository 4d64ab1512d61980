"""`detr`: facebook/detr-resnet-50. A region is one query, and its feature is the decoder's output for that query."""

import copy
import functools

import torch
from torch import Tensor

from ...core.device import DTYPES
from ..fast.attention import fast_attention
from ..fast.folding import Lowered, accelerate, lower_linears
from ..networks import IMAGENET_MEAN, IMAGENET_STD, Normalise
from ..regions import Regions
from ..weights import hash_weights, load_transformer, read_json, save_transformer
from .base import USUAL_SIZE, Detector, Request

_REPOSITORY = "facebook/detr-resnet-50"


class Detr(Detector):
    def __init__(self, request: Request) -> None:
        source, device, dtype = request.source, request.device, DTYPES[request.precision]
        if read_json(source, _REPOSITORY, "config.json").get("model_type") != "detr":
            raise source.unfit("config.json describes another kind of model")
        plain = load_transformer(source, _REPOSITORY, "DetrForObjectDetection")
        super().__init__(
            request,
            weights=hash_weights(plain),
            size=request.size or USUAL_SIZE,
            channels=plain.config.d_model,
            mean=list(IMAGENET_MEAN),
            std=list(IMAGENET_STD),
        )
        self.licence, self.save = "apache-2.0", functools.partial(save_transformer, plain)
        self.label_names = [plain.config.id2label.get(label, "N/A") for label in range(plain.config.num_labels)]
        self._normalise = Normalise(IMAGENET_MEAN, IMAGENET_STD).to(device)
        # Only convolutions and the transformer's products are lowered: positions, sums, norms and heads stay float32.
        self._fast = copy.deepcopy(plain).requires_grad_(False).to(device)
        self._fast.model.backbone.model = Lowered(accelerate(plain.model.backbone.model, device, dtype), dtype)
        lower_linears(self._fast.model.encoder, device, dtype)
        lower_linears(self._fast.model.decoder, device, dtype)

    def _detect(self, pixels: Tensor) -> list[Regions]:
        with fast_attention(self.device, DTYPES[self.provenance.precision]):
            output = self._fast(pixel_values=self._normalise(pixels))
        scores, labels = output.logits.softmax(-1)[..., :-1].max(-1)  # The last class is "no object".
        centres, extents = output.pred_boxes.split(2, dim=-1)
        boxes = torch.cat([centres - extents / 2, centres + extents / 2], dim=-1)
        best = scores.argsort(dim=1, descending=True, stable=True)[:, : self.provenance.objects]
        images = torch.arange(len(best), device=best.device)[:, None]
        fields = (values[images, best].cpu() for values in (output.last_hidden_state, boxes, scores, labels))
        return [Regions(*image) for image in zip(*fields, strict=True)]


load = Detr


def measure(name: str, size: int | None) -> tuple[int, float, bool]:
    return 256, 2 + 122 * ((size or USUAL_SIZE) / USUAL_SIZE) ** 2 * 4 / 3, True
