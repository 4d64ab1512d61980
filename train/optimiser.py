"""From a loss to new weights: gradients summed over processes, clipping, Adam, its schedule and the moving average."""

import math
from collections.abc import Generator
from contextlib import contextmanager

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


def rate_factor(settings: TrainSettings, phase: str, step: int, steps_an_epoch: int) -> float:
    """What a phase's rate is multiplied by at this step."""
    warm = min(1.0, (step + 1) / (settings.warmup * steps_an_epoch)) if settings.warmup else 1.0
    if settings.schedule == "cosine":
        total = steps_an_epoch * (settings.epochs if phase == "xe" else settings.scst_epochs)
        return warm * (1 + math.cos(math.pi * step / total)) / 2
    period = settings.decay_steps or settings.decay_epochs * steps_an_epoch
    return warm * (settings.decay ** (step // period) if phase == "xe" else 1)


class Optimiser:
    """One phase's. Nothing in a step waits for the device."""

    def __init__(self, model: Decoder, settings: TrainSettings, phase: str, steps_an_epoch: int, ranks: Ranks) -> None:
        self.settings, self.phase, self.steps_an_epoch, self.ranks = settings, phase, steps_an_epoch, ranks
        self.parameters = {name: each for name, each in model.named_parameters() if each.requires_grad}
        device = next(model.parameters()).device
        self._lay_out_gradients(device)
        rate = settings.lr if phase == "xe" else settings.scst_lr
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, each in self.parameters.items():
            own = min(rate, settings.finetune_lr) if name.startswith("backbone.") else rate
            groups.setdefault((own, (settings.l2 or settings.weight_decay) if each.dim() > 1 else 0.0), []).append(each)
        self.adam = torch.optim.Adam(
            [{"params": members, "peak": peak, "weight_decay": decay} for (peak, decay), members in groups.items()],
            decoupled_weight_decay=not settings.l2,
            fused=True,
        )
        self.scaler = torch.GradScaler(device.type, enabled=settings.precision == "fp16")
        self.ema = {name: each.detach().clone() for name, each in self.parameters.items() if settings.average}

    def _lay_out_gradients(self, device: torch.device) -> None:
        """All gradients lie in one buffer, with the step's metrics last: one operation sums, clips or clears them."""
        sizes = [each.numel() + -each.numel() % _ALIGNMENT for each in self.parameters.values()]
        self.buffer = torch.zeros(sum(sizes) + _METRICS, device=device)
        self.gradients, self.metrics = self.buffer[:-_METRICS], self.buffer[-_METRICS:]
        for each, part in zip(self.parameters.values(), self.gradients.split(sizes), strict=True):
            each.grad = part.as_strided(each.shape, each.stride())

    def backward(self, loss: Tensor, *metrics: Tensor) -> None:
        """`metrics` are this process's share of what the log shows."""
        self.scaler.scale(loss).backward()
        self.metrics[: len(metrics)].add_(torch.stack([each.detach().float() for each in metrics]))

    def step(self, number: int) -> Tensor:
        """Takes the phase's step of this number. Returns the metrics, summed over processes."""
        self.ranks.add_up(self.buffer)
        if self.scaler.is_enabled():
            self.scaler.scale(self.metrics)  # starts the scaler, also in a process that had no images
            self.scaler.unscale_(self.adam)
        if self.settings.clip:
            norm = self.gradients.dot(self.gradients).sqrt()
            self.gradients.mul_((self.settings.clip / (norm + 1e-6)).clamp(max=1))
        for group in self.adam.param_groups:
            group["lr"] = group["peak"] * rate_factor(self.settings, self.phase, number, self.steps_an_epoch)
        self.scaler.step(self.adam)
        self.scaler.update()
        if self.ema and ((number + 1) % _EMA_EVERY == 0 or (number + 1) % self.steps_an_epoch == 0):
            # Early on, the span is a fraction of the steps so far, so the random start is soon forgotten.
            span = min(self.settings.average * self.steps_an_epoch, (number + 1) / 4)
            update = get_ema_multi_avg_fn(decay=max(0.0, 1 - _EMA_EVERY / span))
            update(list(self.ema.values()), list(self.parameters.values()), None)
        metrics = self.metrics.clone()
        self.buffer.zero_()
        return metrics

    @contextmanager
    def with_ema(self) -> Generator[None]:
        """Puts the moving average in the weights' place for a while."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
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
        adam: dict[int, dict[str, Tensor]] = {}
        members = [each for group in self.adam.param_groups for each in group["params"]]
        for name, value in tensors.items():
            if name.startswith("adam/"):
                _, number, key = name.split("/")
                laid_out = value if key == "step" else torch.empty_like(members[int(number)]).copy_(value)
                adam.setdefault(int(number), {})[key] = laid_out
        self.adam.load_state_dict({**self.adam.state_dict(), "state": adam})
        for name, average in self.ema.items():
            average.copy_(tensors[f"average/{name}"])
        if "scaler" in tensors:
            scale, tracker = tensors["scaler"].tolist()
            self.scaler.load_state_dict({**self.scaler.state_dict(), "scale": scale, "_growth_tracker": int(tracker)})
