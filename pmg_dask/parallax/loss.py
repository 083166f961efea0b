"""A differentiable loss that trains a torch network towards matching its data."""

from __future__ import annotations

from collections.abc import Callable

import torch

from pmg_dask.errors import InputError
from pmg_dask.parallax.networks import margin
from pmg_dask.parallax.oracle import ModelError

__all__ = ["margin", "matching_loss"]

_MOST_POINTS = 10_000


def matching_loss(
    score: Callable[[torch.Tensor], torch.Tensor],
    x: torch.Tensor,
    keep: float,
    cut: float,
    *,
    samples: int = 15,
    max_edges: int = 4096,
    generator: torch.Generator | None = None,
) -> torch.Tensor:
    """Push edges of radius up to `keep` into the model, and those from `cut` up out of it.

    `score` gives one number per sample, at least 0 where it is accepted; `margin` makes one from
    logits. With u an edge's least score over `samples` inner points and both ends, the loss is
    mean max(0, 1 − u) over the short edges plus mean max(0, 1 + u) over the long ones. For the
    features (b, d) to be matched, choose b ≤ keep < cut < d.

    Of each kind, at most `max_edges` edges are drawn afresh per call, with the CPU `generator`.
    """
    if not 0 < keep < cut or samples < 1 or max_edges < 1:
        raise InputError("the loss needs 0 < keep < cut, and samples and max_edges from 1 up")
    if x.ndim < 2 or not 2 <= len(x) <= _MOST_POINTS:
        raise InputError(
            f"the loss takes a batch of 2 to {_MOST_POINTS:,} samples, not shape {tuple(x.shape)}"
        )
    flat = x.flatten(1)
    radii = torch.pdist(flat.detach().to(torch.promote_types(x.dtype, torch.float32))) / 2
    if not radii.isfinite().all():
        raise InputError("the samples hold NaN or infinity")
    pairs = torch.triu_indices(len(x), len(x), 1, device=x.device)
    fractions = torch.linspace(0, 1, samples + 2, device=x.device, dtype=x.dtype)[:, None]
    terms = []
    for chosen, sign in (radii <= keep, -1), (radii >= cut, 1):
        ends = pairs[:, chosen]
        if ends.shape[1] > max_edges:
            drawn = torch.randint(ends.shape[1], (max_edges,), generator=generator)
            ends = ends[:, drawn.to(x.device)]
        if ends.shape[1]:
            points = torch.lerp(flat[ends[0], None], flat[ends[1], None], fractions)
            scores = score(points.reshape(-1, *x.shape[1:]))
            if scores.numel() != points.shape[0] * points.shape[1]:
                raise ModelError(
                    f"the score has shape {tuple(scores.shape)}, not one number per point: "
                    "`margin` turns logits into a score"
                )
            least = scores.reshape(points.shape[:2]).amin(dim=1)
            terms.append(torch.relu(1 + sign * least).mean())
    if not terms:
        raise InputError(f"no edge has a radius up to {keep:g} or from {cut:g} up")
    return torch.stack(terms).sum()
