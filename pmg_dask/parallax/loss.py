"""A differentiable loss that trains a torch network towards matching its data."""

from __future__ import annotations

from collections.abc import Callable

import torch

from pmg_dask.errors import InputError
from pmg_dask.parallax.adapters.networks import margin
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
    logits. For the features (b, d) to be matched, choose b ≤ keep < cut < d. The loss is

        mean max(0, 1 − u) over the short edges + mean max(0, 1 + v) over the long ones.

    u is an edge's least score, over its ends and `samples` points between them. v is the score at
    that one of those points which is farthest from the data. (Its least score would not do: in a
    model that fills a hole, that lies at an end, and lowering it rejects the data.) A long edge
    that never leaves the data by more than the typical spacing counts for nothing.

    Of each kind, at most `max_edges` edges are drawn afresh per call, with the CPU `generator`.
    """
    if not 0 < keep < cut or samples < 1 or max_edges < 1:
        raise InputError("the loss needs 0 < keep < cut, and samples and max_edges from 1 up")
    if x.ndim < 2 or not 2 <= len(x) <= _MOST_POINTS:
        raise InputError(
            f"the loss takes a batch of 2 to {_MOST_POINTS:,} samples, not shape {tuple(x.shape)}"
        )
    flat = x.flatten(1)
    centred = flat.detach().double() - flat.detach()[0]
    lengths = torch.cdist(centred, centred).float()
    if not lengths.isfinite().all():
        raise InputError("the samples hold NaN or infinity")

    def draw(chosen: torch.Tensor) -> torch.Tensor:
        ends = chosen.triu(1).nonzero()
        if len(ends) > max_edges:
            ends = ends[torch.randint(len(ends), (max_edges,), generator=generator).to(x.device)]
        return ends.T

    def scores(ends: torch.Tensor, t: torch.Tensor) -> torch.Tensor:
        points = torch.lerp(flat[ends[0], None], flat[ends[1], None], t.to(x.dtype)[..., None])
        found = score(points.reshape(-1, *x.shape[1:]))
        if found.numel() != points.shape[0] * points.shape[1]:
            raise ModelError(
                f"the score has shape {tuple(found.shape)}, not one number per point: "
                "`margin` turns logits into a score"
            )
        return found.reshape(points.shape[:2])

    fractions = torch.linspace(0, 1, samples + 2, device=x.device)
    short = draw(lengths <= 2 * keep)
    long, deepest = _deepest(lengths, draw(lengths >= 2 * cut), fractions[1:-1])
    terms = []
    if short.numel():
        terms.append(torch.relu(1 - scores(short, fractions).amin(dim=1)).mean())
    if long.numel():
        terms.append(torch.relu(1 + scores(long, deepest[:, None])).mean())
    if not terms:
        raise InputError(f"no edge has a radius up to {keep:g}, or from {cut:g} up across a gap")
    return torch.stack(terms).sum()


def _deepest(
    lengths: torch.Tensor, ends: torch.Tensor, fractions: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The edges that leave the data, and the fraction at which each is farthest from it.

    Stewart's theorem gives the distances to points on an edge from those to its ends.
    """
    a, b, span = lengths[ends[0]] ** 2, lengths[ends[1]] ** 2, lengths[ends[0], ends[1]] ** 2
    squared = [torch.lerp(a, b, t).amin(dim=1) - t * (1 - t) * span for t in fractions]
    depths, where = torch.stack(squared).max(dim=0)
    spacing = lengths.topk(2, largest=False).values[:, 1].median()
    leaves = depths > spacing**2
    return ends[:, leaves], fractions[where[leaves]]
