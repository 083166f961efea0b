"""What a loader gives and what a network returns: tensors inside tuples and mappings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pmg_dask.errors import InputError

type Key = tuple[Any, ...]
"""The positions and names that lead to a tensor. A bare tensor has the key ``()``."""


def tensors_in(value: Any, key: Key = ()) -> dict[Key, Tensor]:
    if isinstance(value, Tensor):
        return {key: value}
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    elif is_dataclass(value) and not isinstance(value, Mapping):
        value = vars(value)
    tensors: dict[Key, Tensor] = {}
    for name, part in value.items() if isinstance(value, Mapping) else ():
        tensors |= tensors_in(part, (*key, name))
    return tensors


def _changed(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Mapping):
        return {name: _changed(part, change) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_changed(part, change) for part in value]
    return change(value) if isinstance(value, Tensor) else value


@dataclass(frozen=True)
class Inputs:
    """The arguments of one call of a network, for `size` samples."""

    given: Any  # one argument, a tuple of arguments or a mapping of keywords
    size: int

    @property
    def tensors(self) -> dict[Key, Tensor]:
        return tensors_in(self.given)

    def changed(self, change: Callable[[Tensor], Tensor]) -> Inputs:
        return Inputs(_changed(self.given, change), self.size)

    def to(self, device: torch.device) -> Inputs:
        return self.changed(lambda x: x.to(device, non_blocking=device.type == "cuda"))

    def copy(self) -> Inputs:
        """For a trial pass, as a network may change its inputs in place."""
        return self.changed(torch.clone)

    def rows(self, start: int, stop: int) -> Inputs:
        """Some of the samples. A tensor whose first axis is not the batch stays whole."""
        kept = _changed(self.given, lambda x: x[start:stop] if x.shape[:1] == (self.size,) else x)
        return Inputs(kept, min(stop, self.size) - start)

    def passed_to(self, function: Callable[..., Any]) -> Any:
        if isinstance(self.given, Mapping):
            return function(**self.given)
        return function(*(self.given if isinstance(self.given, list | tuple) else [self.given]))


def unpack(batch: Any) -> tuple[Inputs, list[Any]]:
    """A batch's inputs and its labels."""
    if isinstance(batch, Mapping) and (keys := batch.keys() & {"label", "labels"}):
        inputs, labels = {k: v for k, v in batch.items() if k not in keys}, batch[min(keys)]
    elif isinstance(batch, list | tuple) and len(batch) >= 2:
        inputs, labels = batch[:2]
    else:
        raise InputError("a batch must be (inputs, labels), or a mapping that has 'labels'")
    values = labels.cpu().numpy() if isinstance(labels, Tensor) else np.asarray(labels)
    if values.ndim == 0 or values.size != len(values):
        raise InputError(f"a batch needs one label for each sample, not shape {values.shape}")
    return Inputs(inputs, len(values)), values.ravel().tolist()


def is_flat(x: Tensor) -> bool:
    """Whether each sample has one vector, as in (samples, channels, 1, 1)."""
    return sum(size > 1 for size in x.shape[1:]) <= 1


def as_matrix(x: Tensor) -> Tensor:
    return x.reshape(len(x), -1) if x.ndim else x.reshape(1, 1)


def largest(x: Tensor) -> float:
    """The largest magnitude. Values that are not finite are for the store to refuse."""
    return float(x.float().nan_to_num(0, 0, 0).abs().max()) if x.numel() else 0.0


def agree(a: Tensor, b: Tensor, tolerance: float) -> bool:
    """Whether two tensors differ by at most a share of their largest value."""
    a, b = as_matrix(a), as_matrix(b)
    return a.shape == b.shape and largest(a - b) <= tolerance * largest(b)
