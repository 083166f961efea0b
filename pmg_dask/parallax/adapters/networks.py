"""torch modules, and functions of tensors, as models."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn

from pmg_dask.errors import explain
from pmg_dask.parallax.adapters.labels import position
from pmg_dask.parallax.oracle import ModelError, Region

_AFFINE = nn.Sequential, nn.Linear, nn.Identity, nn.Flatten, nn.Dropout, nn.BatchNorm1d


def margin(logits: torch.Tensor, label: int, threshold: float | None = None) -> torch.Tensor:
    """Turn logits into a differentiable score that is at least 0 where a class is accepted.

    Parameters
    ----------
    logits : torch.Tensor of shape (samples, classes)
        A classifier's output.
    label : int
        The class.
    threshold : float, optional
        The softmax probability that the class must have. If unset, it must lead.

    Returns
    -------
    torch.Tensor of shape (samples,)
        The scores.

    Examples
    --------
    >>> import torch
    >>> from pmg_dask.parallax.loss import margin
    >>> margin(torch.tensor([[3.0, 1.0], [0.0, 2.0]]), label=0).tolist()
    [2.0, -2.0]
    """
    others = torch.cat([logits[:, :label], logits[:, label + 1 :]], dim=1)
    if threshold is None:
        return logits[:, label] - others.amax(dim=1)
    return logits[:, label] - others.logsumexp(dim=1) - math.log(threshold / (1 - threshold))


def from_function(accepts: Callable[[torch.Tensor], Any], like: torch.Tensor) -> Region:
    """A test that takes tensors of the type, and on the device, of `like`."""
    dtype = like.dtype if like.is_floating_point() else torch.float32
    return _model(accepts, like.device, dtype, linear=False)


def from_module(
    module: nn.Module, label: Any, threshold: float | None, class_names: Any, device: str | None
) -> Region:
    """A classifier that returns logits. The caller's module keeps its device and its mode."""
    if device is not None:
        try:
            target = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError) as error:
            raise ModelError(f"torch cannot use the device {device!r}: {explain(error)}") from error
        if _sample(module).device != target:
            module = copy.deepcopy(module).to(target)
    else:
        target = _sample(module).device
    layers = list(module) if type(module) is nn.Sequential else []
    if layers and isinstance(layers[-1], nn.Sigmoid | nn.Softmax):
        module = nn.Sequential(*layers[:-1])
    column: int | None = None
    softmaxed = False

    def accepts(points: torch.Tensor) -> torch.Tensor:
        nonlocal column, softmaxed
        with _evaluating(module):
            output = module(points)
        logits, lone = _logits(getattr(output, "logits", output), len(points))
        if column is None:  # the first batch, which is of the data, shows what the outputs are
            unnamed = lone and label is None
            column = 1 if unnamed else position(label, range(logits.shape[1]), class_names)
            softmaxed = not lone and _are_probabilities(logits)
        return margin(logits.log() if softmaxed else logits, column, threshold) >= 0

    linear = all(type(part) in _AFFINE for part in module.modules())
    return _model(accepts, target, _sample(module).dtype, linear)


def _sample(module: nn.Module) -> torch.Tensor:
    """A tensor with the module's device and type."""
    tensors = chain(module.parameters(), module.buffers())
    return next((t for t in tensors if t.is_floating_point()), torch.empty(0))


def _model(
    accepts: Callable[[torch.Tensor], Any], device: torch.device, dtype: torch.dtype, linear: bool
) -> Region:
    gpu = device.type != "cpu"

    def place(x: np.ndarray) -> Any:
        x = np.ascontiguousarray(x, np.float64 if dtype == torch.float64 else np.float32)
        return torch.tensor(x, device=device) if gpu else x

    def ask(points: Any) -> Any:
        with torch.no_grad():
            return accepts(torch.as_tensor(points).to(dtype))

    return Region(ask, place, gpu, linear)


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    """Dropout and batch statistics would make the answer depend on more than the point."""
    training = [part for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


def _logits(output: Any, count: int) -> tuple[torch.Tensor, bool]:
    """One column per class, and whether the module gave a lone logit: that of class 1."""
    if not isinstance(output, torch.Tensor):
        raise ModelError(f"the module returned a {type(output).__name__}, not a tensor of logits")
    if output.ndim not in (1, 2) or len(output) != count:
        raise ModelError(
            f"the module returned shape {tuple(output.shape)} for {count} points: it must return "
            f"logits, in shape ({count}, classes)"
        )
    if output.dtype == torch.bool:
        output = torch.where(output, 1e4, -1e4)
    logits = output.reshape(count, -1).to(torch.promote_types(output.dtype, torch.float32))
    if logits.isnan().any():
        raise ModelError("the module's logits hold NaN")
    if logits.shape[1] > 1:
        return logits, False
    return torch.cat([torch.zeros_like(logits), logits], dim=1), True


def _are_probabilities(values: torch.Tensor) -> bool:
    """Whether `forward` has applied the softmax already."""
    sums = values.sum(dim=1)
    return bool((values >= 0).all() and ((sums - 1).abs() < 1e-2).all())
