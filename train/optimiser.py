"""From a loss to new weights: gradients summed over processes, clipping, Adam, its schedule and the moving average."""

import math
from collections import defaultdict
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ..core.limits import MAX_EXTRA_LOSSES
from ..core.ranks import Ranks
from ..models.decoder import Decoder
from ..trained.settings import TrainSettings

_EMA_EVERY = 4  # steps
_METRICS = 1 + MAX_EXTRA_LOSSES  # the first is the loss or the reward
_ALIGNMENT = 16  # values
# The loss is a caption's sum, so torch's 2**16 overflows, and each halving skips a step that a short run needs.
_FIRST_FP16_SCALE = 2.0**10


def lr_factor(settings: TrainSettings, phase: str, step: int, steps_per_epoch: int) -> float:
    """What a phase's learning rate is multiplied by at this step."""
    warmup = min(1.0, (step + 1) / (settings.warmup * steps_per_epoch)) if settings.warmup else 1.0
    if settings.schedule == "cosine":
        steps = steps_per_epoch * (settings.epochs if phase == "xe" else settings.scst_epochs)
        return warmup * (1 + math.cos(math.pi * step / steps)) / 2
    if phase != "xe":
        return warmup
    period = settings.decay_steps or settings.decay_epochs * steps_per_epoch
    return warmup * settings.decay ** (step // period)


class Optimiser:
    """One phase's. Nothing in a step waits for the device."""

    def __init__(self, model: Decoder, settings: TrainSettings, phase: str, steps_per_epoch: int, ranks: Ranks) -> None:
        self.settings = settings
        self.phase = phase
        self.steps_per_epoch = steps_per_epoch
        self.ranks = ranks
        self.parameters = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        device = next(model.parameters()).device
        self._lay_out_gradients(device)
        self.adam = torch.optim.Adam(self._parameter_groups(), decoupled_weight_decay=not settings.l2, fused=True)
        self.scaler = torch.GradScaler(device.type, _FIRST_FP16_SCALE, enabled=settings.precision == "fp16")
        self.ema: dict[str, Tensor] = {}
        if settings.average:
            self.ema = {name: weight.detach().clone() for name, weight in self.parameters.items()}

    def _lay_out_gradients(self, device: torch.device) -> None:
        """All gradients lie in one buffer, with the step's metrics last: one operation sums, clips or clears them."""
        sizes = [math.ceil(weight.numel() / _ALIGNMENT) * _ALIGNMENT for weight in self.parameters.values()]
        self.buffer = torch.zeros(sum(sizes) + _METRICS, device=device)
        self.gradients = self.buffer[:-_METRICS]
        self.metrics = self.buffer[-_METRICS:]
        for weight, part in zip(self.parameters.values(), self.gradients.split(sizes), strict=True):
            weight.grad = part.as_strided(weight.shape, weight.stride())

    def _parameter_groups(self) -> list[dict[str, Any]]:
        """Only matrices decay, and a tuned backbone has its own learning rate."""
        settings = self.settings
        decoder_lr = settings.lr if self.phase == "xe" else settings.scst_lr
        backbone_lr = settings.finetune_lr if self.phase == "xe" else min(settings.finetune_lr, settings.scst_lr)
        groups: dict[tuple[float, float], list[Tensor]] = defaultdict(list)
        for name, weight in self.parameters.items():
            lr = backbone_lr if name.startswith("backbone.") else decoder_lr
            decay = (settings.l2 or settings.weight_decay) if weight.dim() > 1 else 0.0
            groups[lr, decay].append(weight)
        return [{"params": weights, "peak_lr": lr, "weight_decay": decay} for (lr, decay), weights in groups.items()]

    def backward(self, loss: Tensor, *metrics: Tensor) -> None:
        """`metrics` are this process's share of what the log shows."""
        self.scaler.scale(loss).backward()
        self.metrics[: len(metrics)].add_(torch.stack([metric.detach().float() for metric in metrics]))

    def step(self, number: int) -> Tensor:
        """Takes the phase's step of this number. Returns the metrics, summed over processes."""
        self.ranks.add_up(self.buffer)
        if self.scaler.is_enabled():
            self.scaler.scale(self.metrics)  # starts the scaler, also in a process that had no images
            self.scaler.unscale_(self.adam)
        if self.settings.clip:
            norm = self.gradients.dot(self.gradients).sqrt()
            self.gradients.mul_((self.settings.clip / (norm + 1e-6)).clamp(max=1))
        factor = lr_factor(self.settings, self.phase, number, self.steps_per_epoch)
        for group in self.adam.param_groups:
            group["lr"] = group["peak_lr"] * factor
        self.scaler.step(self.adam)
        self.scaler.update()
        self._update_ema(steps_taken=number + 1)
        metrics = self.metrics.clone()
        self.buffer.zero_()
        return metrics

    def _update_ema(self, steps_taken: int) -> None:
        is_due = steps_taken % _EMA_EVERY == 0 or steps_taken % self.steps_per_epoch == 0
        if not (self.ema and is_due):
            return
        # Early on, the span is a fraction of the steps so far, so the random start is soon forgotten.
        span = min(self.settings.average * self.steps_per_epoch, steps_taken / 4)
        update = get_ema_multi_avg_fn(decay=max(0.0, 1 - _EMA_EVERY / span))
        update(list(self.ema.values()), list(self.parameters.values()), None)

    @contextmanager
    def with_ema(self) -> Generator[None]:
        """Puts the moving average in the weights' place for a while."""
        self._swap_with_ema()
        try:
            yield
        finally:
            self._swap_with_ema()

    @torch.no_grad()
    def _swap_with_ema(self) -> None:
        for name, average in self.ema.items():
            held = self.parameters[name].clone()
            self.parameters[name].copy_(average)
            average.copy_(held)

    def state(self) -> dict[str, Tensor]:
        tensors = {f"average/{name}": average for name, average in self.ema.items()}
        for number, values in self.adam.state_dict()["state"].items():
            tensors |= {f"adam/{number}/{key}": value for key, value in values.items()}
        if self.scaler.is_enabled():
            scaler = self.scaler.state_dict()
            tensors["scaler"] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]])
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Takes what `state` gave."""
        weights = [weight for group in self.adam.param_groups for weight in group["params"]]
        adam: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for name, value in tensors.items():
            if name.startswith("adam/"):
                _, number, key = name.split("/")
                # Fused Adam needs each moment in its weight's memory layout.
                adam[int(number)][key] = value if key == "step" else torch.empty_like(weights[int(number)]).copy_(value)
        self.adam.load_state_dict({**self.adam.state_dict(), "state": dict(adam)})
        for name, average in self.ema.items():
            average.copy_(tensors[f"average/{name}"])
        if "scaler" in tensors:
            scale, tracker = tensors["scaler"].tolist()
            self.scaler.load_state_dict({**self.scaler.state_dict(), "scale": scale, "_growth_tracker": int(tracker)})
