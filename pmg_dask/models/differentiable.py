"""The measures at a point, in torch, so that they have gradients.

Each takes `gram`, of shape (points, k, k): the products of the offsets from a point to its
neighbours, nearest first. Each returns (points, factors); a class's measure is the product of its
factors' means. A value that is undefined is NaN, and passes no gradient.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pmg_dask.geometry import dimension
from pmg_dask.geometry.curvature import RANK_CUTOFF
from pmg_dask.kernels.source import Inline, link

_TINY = 1e-30
_RIDGE = 1e-13


def _on_tensors(formula: Any) -> Callable[..., Tensor]:
    """A kernel's formula, with torch's functions in place of its primitives."""

    def implementation(callee: Inline) -> Any:
        name = callee.function.__name__
        return getattr(torch, name) if callee.primitive else _on_tensors(callee)

    return link(formula.function, implementation)


_measurement = _on_tensors(dimension.measurement)
_reflected = _on_tensors(dimension.reflected)
_estimate = _on_tensors(dimension.estimate)


def local_dimension(gram: Tensor, tight: bool) -> Tensor:
    """TLE if `tight`, else the maximum-likelihood estimate."""
    k = gram.shape[1]
    gram = gram / gram[:, -1:, -1:]
    radii = gram.diagonal(dim1=1, dim2=2).clamp(max=1)
    logs, count = radii.log().sum(1), gram.new_full((len(gram),), k)
    defined = logs < -dimension.EQUIDISTANT * k
    if tight:
        near, far = radii[:, :, None], radii[:, None, :]
        between = near + far - 2 * gram
        both = torch.stack([between, _reflected(near, far, between)])
        with torch.no_grad():
            usable = (_measurement(near, far, both) >= dimension.CUTOFF).all(0)
            usable &= ~torch.eye(k, dtype=torch.bool, device=gram.device)
        # Masking only the result would leave the dropped pairs' infinite slopes in the gradient.
        s = _measurement(near, far, torch.where(usable, both, 1.0))
        logs = logs + torch.where(usable, s.log().sum(0), 0.0).sum((1, 2))
        count = count + usable.sum((1, 2))
    return torch.where(defined, _estimate(count, torch.where(defined, logs, -1.0)), torch.nan)[
        :, None
    ]


def local_curvature(gram: Tensor, m: int, centred: bool) -> Tensor:
    """The size and quality of the `centred` quadric fit, or the size of the paper's."""
    k = gram.shape[1]
    gram = gram / gram[:, -1:, -1:]
    means = gram.mean(2, keepdim=True)
    products = gram - means - means.mT + means.mean(1, keepdim=True)
    # Equal eigenvalues have no gradient, even those that go unused. This parts them.
    steps = torch.arange(k, dtype=gram.dtype, device=gram.device)
    values, vectors = torch.linalg.eigh(products + _RIDGE * steps.diag())
    values, axes = values.flip(1)[:, : m + 1].clamp(min=_TINY), vectors.flip(2)[:, :, : m + 1]
    bent = values[:, m] > RANK_CUTOFF * values[:, 0] + _RIDGE * k
    if not centred:  # the origin moves from the neighbours' mean to the point
        axes = axes + (means.mT @ axes) / values[:, None].clamp(min=_RIDGE)
    tangent, height = axes[:, :, :m], axes[:, :, m:]
    a, b = torch.tril_indices(m, m, device=gram.device)
    design = tangent[:, :, a] * tangent[:, :, b]
    if centred:
        design = torch.cat([design, tangent, torch.ones_like(height)], 2)
    terms = design.shape[2]
    ridge = _RIDGE * torch.eye(terms, dtype=gram.dtype, device=gram.device)
    solution = torch.linalg.solve_ex(design.mT @ design + ridge, design.mT @ height)[0]
    lower = gram.new_zeros(len(gram), m, m)
    lower[:, a, b] = solution[:, : len(a), 0]
    identity = torch.eye(m, dtype=gram.dtype, device=gram.device)
    theta = torch.where(bent[:, None, None], lower + lower.mT, identity)
    # θ was fitted to unit eigenvectors, and the eigenvalues give it its scale back.
    log_det = torch.linalg.slogdet(theta)[1] - values[:, :m].log().sum(1)
    factors = [(log_det / m).exp() * values[:, m].sqrt()]
    if centred:
        residual = (height - design @ solution).square().sum((1, 2))
        factors.append(1 - residual * (k - m - 1) / (k - terms))
    return torch.where(bent[:, None], torch.stack(factors, 1), 0.0)
