"""A differentiable loss that trains a torch network towards matching its data."""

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
    """Push short edges into a model's region, and long ones out of it.

    Parameters
    ----------
    score : callable
        Gives one number per sample, at least 0 where it is accepted. `margin` makes one of logits.
    x : torch.Tensor
        From 2 to 10,000 samples.
    keep, cut : float
        Edges of radius up to `keep` are short, and those from `cut` up are long. For features born
        at b and dying at d to be matched, choose b ≤ keep < cut < d.
    samples : int, default 15
        Points inside each edge.
    max_edges : int, default 4096
        The most edges of each kind, drawn afresh in each call.
    generator : torch.Generator, optional
        A CPU generator for that draw.

    Returns
    -------
    torch.Tensor
        The mean of max(0, 1 − u) over the short edges, plus that of max(0, 1 + v) over the long.

    Notes
    -----
    u is an edge's least score, ends included. v is the score at its sample that is farthest from
    the data. Its least score would not do: in a model that fills a hole, that lies at an end, and
    lowering it rejects the data. A long edge that never leaves the data by more than the typical
    spacing counts for nothing.

    Examples
    --------
    >>> import torch
    >>> from pmg_dask.parallax.loss import matching_loss
    >>> angles = torch.arange(60) * 2 * torch.pi / 60
    >>> x = torch.stack([angles.cos(), angles.sin()], dim=1)
    >>> matching_loss(lambda z: 100 * (z.norm(dim=1) - 0.8), x, keep=0.3, cut=0.7).item()
    0.0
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
        values = score(points.reshape(-1, *x.shape[1:]))
        if values.numel() != points.shape[0] * points.shape[1]:
            raise ModelError(
                f"the score has shape {tuple(values.shape)}, not one number per point: "
                "`margin` turns logits into a score"
            )
        return values.reshape(points.shape[:2])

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
