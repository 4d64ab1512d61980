"""One batch's use of the fast paths."""

import functools
from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from ...core.device import autocast
from ...core.errors import require
from ...native.compiler import Kernels
from ...native.int8 import FLOAT_TYPES
from .kernels import load_kernels

P = ParamSpec("P")
R = TypeVar("R")

FAST_PATHS = ("auto", "kernels", "torch", "none")


@dataclass
class Session:
    dtype: torch.dtype
    kernels: Kernels | None
    _shared: dict[tuple[int, str, bool], tuple[Tensor, Any]] = field(default_factory=dict)

    def once(self, tensor: Tensor, purpose: str, make: Callable[[], R]) -> R:
        """What `make` gave when `tensor` was first used for this purpose: every time step shares that work."""
        key = id(tensor), purpose, torch.is_grad_enabled()
        if key not in self._shared:
            self._shared[key] = tensor, make()  # holding the tensor keeps its id from being reused
        return self._shared[key][1]


_current: ContextVar[Session | None] = ContextVar("session", default=None)


def choose_fast_path(name: str, device: torch.device, precision: str) -> str:
    """Turns `auto` into `kernels` where they compile, and into `torch` elsewhere. Asked for by name, they must."""
    if name in ("torch", "none"):
        return name
    kernels = load_kernels(FLOAT_TYPES[precision]) if device.type == "cpu" else "they are for the CPU"
    if isinstance(kernels, Kernels):
        return "kernels"
    require(name == "auto", f"--fast kernels: there are none here: {kernels}. Use --fast auto.")
    return "torch"


@contextmanager
def precision_scope(device: torch.device, precision: str, fast: str = "auto") -> Generator[None]:
    """Runs decoders at this precision and through the fast paths. Weights must not change inside the block."""
    fast = choose_fast_path(fast, device, precision)
    dtype = FLOAT_TYPES[precision]
    kernels = load_kernels(dtype) if fast == "kernels" else None
    assert not isinstance(kernels, str)
    token = _current.set(None if fast == "none" else Session(dtype, kernels))
    try:
        with autocast(device, "fp32" if precision == "int8" else precision):
            yield
    finally:
        _current.reset(token)


def with_fast_path(fast: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Inside `precision_scope`, tries `fast(session, ...)` first. It returns None for what it cannot do."""

    def decorate(plain: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(plain)
        def call(*arguments: P.args, **keywords: P.kwargs) -> R:
            session = _current.get()
            result = None if session is None else fast(session, *arguments, **keywords)
            return plain(*arguments, **keywords) if result is None else result

        return call

    return decorate


class Collect(torch.autograd.Function):
    """Gives an empty token for the time steps to depend on. Once they have all run backward, `gradients` is asked.

    So each step only notes its share, where autograd would build and add a full-size gradient for every one.
    """

    @staticmethod
    def forward(ctx: Any, gradients: Callable[[], tuple[Tensor | None, ...]], *tensors: Any) -> Tensor:
        ctx.gradients = gradients
        ctx.set_materialize_grads(False)
        return tensors[0].new_empty(0)

    @staticmethod
    def backward(ctx: Any, *unused: Any) -> tuple[Tensor | None, ...]:
        return None, *ctx.gradients()


def apply(function: type[torch.autograd.Function], *arguments: Any) -> Any:
    return function.apply(*arguments)
