"""Seeded weights for torchvision's real architectures, put where torchvision would cache the published ones."""

from collections.abc import Iterable
from pathlib import Path

import torch
from torch import nn
from torchvision import models
from torchvision.models import detection


def fill_torch_cache(torch_home: Path, names: Iterable[str]) -> None:
    """With TORCH_HOME set to `torch_home`, "resnet101", "vgg16" and "fasterrcnn" then load with no download."""
    folder = Path(torch_home) / "hub" / "checkpoints"
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        build, published = _MODELS[name]
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.manual_seed(0)
            torch.save(build(), folder / published.url.rsplit("/", 1)[1])


@torch.no_grad()
def vary_norms(network):
    """Gives batch norms statistics that folding could get wrong, and keeps deep sums within float16."""
    for name, module in network.named_modules():
        if getattr(module, "running_var", None) is not None and module.weight is not None:
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.8, 1.2)
            module.bias.normal_(0, 0.1)
            module.weight.uniform_(0.8, 1.2).mul_(0.2 if name.endswith(("bn3", "conv3.norm")) else 1)
    return network.eval()


def _resnet101():
    return vary_norms(models.resnet101()).state_dict()


def _vgg16():
    features = models.vgg.make_layers(models.vgg.cfgs["D"])
    for layer in features:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    state = features.state_dict(prefix="features.")
    for index, shape in {0: (4096, 25088), 3: (4096, 4096), 6: (1000, 4096)}.items():
        state[f"classifier.{index}.weight"] = torch.zeros(1).expand(shape)  # saved as one number, not 500 MB
        state[f"classifier.{index}.bias"] = torch.zeros(shape[0])
    return state


def _fasterrcnn():
    network = vary_norms(detection.fasterrcnn_resnet50_fpn_v2(weights=None, weights_backbone=None))
    network.roi_heads.box_predictor.cls_score.weight.mul_(4)  # scores that differ by far more than rounding
    return network.state_dict()


_MODELS = {
    "resnet101": (_resnet101, models.ResNet101_Weights.IMAGENET1K_V1),
    "vgg16": (_vgg16, models.VGG16_Weights.IMAGENET1K_V1),
    "fasterrcnn": (_fasterrcnn, detection.FasterRCNN_ResNet50_FPN_V2_Weights.COCO_V1),
}
