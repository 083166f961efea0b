"""How a feature map or a sequence of tokens becomes one vector."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pmg_dask._base.validation import unknown
from pmg_dask.errors import InputError
from pmg_dask.models.batches import as_matrix

type Pooling = str | Callable[[Tensor], Tensor]
POOLINGS = ("mean", "max", "first", "last", "flatten")


@dataclass(frozen=True)
class Pool:
    """One layer's way to a (samples, features) matrix."""

    how: Pooling | None = None  # None for a layer that gives vectors already
    channels_last: bool = True

    def __call__(self, x: Tensor, mask: Tensor | None) -> Tensor:
        x = x.float()
        if callable(self.how):
            x = self.how(x)
            if x.ndim != 2:
                raise InputError(f"pooling must give a matrix, not {tuple(x.shape)}")
        if x.ndim <= 2 or self.how in (None, "flatten"):
            return as_matrix(x).clone()  # the next layer may work in place
        x = (x if self.channels_last else x.movedim(1, -1)).flatten(1, -2)
        if mask is None or mask.shape != x.shape[:2]:
            if self.how in ("first", "last"):
                return x[:, 0 if self.how == "first" else -1].clone()
            return x.mean(1) if self.how == "mean" else x.amax(1)
        real = mask.bool()
        if self.how == "mean":
            return x.masked_fill(~real[..., None], 0).sum(1) / real.sum(1, keepdim=True)
        if self.how == "max":
            return x.masked_fill(~real[..., None], -torch.inf).amax(1)
        position = (real if self.how == "first" else real.cumsum(1)).long().argmax(1)
        return x[torch.arange(len(x), device=x.device), position]

    def __str__(self) -> str:
        if not isinstance(self.how, str):
            return "pooled by your function" if self.how else "no pooling"
        return f"{self.how} pooling, channels {'last' if self.channels_last else 'first'}"


@dataclass(frozen=True)
class Wishes:
    """The user's `pooling` and `channels`, where they are set."""

    pooling: Pooling | None = None
    channels: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.pooling) and self.pooling not in (None, *POOLINGS):
            raise unknown("pooling", str(self.pooling), POOLINGS)
        if self.channels not in (None, "first", "last"):
            raise unknown("place for channels", str(self.channels), ["first", "last"])

    def pool(self, axes: int, channels_last: bool, default: str = "mean") -> Pool:
        """For a tensor with so many axes, whose channels were seen to be last or first."""
        if axes <= 2:
            return Pool()
        last = self.channels == "last" if self.channels else channels_last
        return Pool(self.pooling or default, last)
