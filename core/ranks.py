"""The processes that torchrun started. Without torchrun there is one, and nothing here waits."""

import atexit
import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")

_LONGEST_WAIT = timedelta(hours=24)  # one rank may extract for hours after the others have finished


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1

    @property
    def first(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value)
        return values

    def barrier(self) -> None:
        """Waits until every rank has come this far."""
        self.gather(None)

    def add_up(self, tensor: torch.Tensor) -> torch.Tensor:
        """Sums `tensor` over the ranks, in place."""
        if self.count > 1:
            dist.all_reduce(tensor)
        return tensor


def join(device: torch.device) -> Ranks:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return Ranks()
    if not dist.is_initialized():
        nccl = device.type == "cuda" and dist.is_nccl_available()
        if nccl:
            torch.cuda.set_device(device)
        dist.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo", timeout=_LONGEST_WAIT)
        atexit.register(dist.destroy_process_group)
    return Ranks(dist.get_rank(), dist.get_world_size())
