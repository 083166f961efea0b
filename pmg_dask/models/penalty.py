"""Geometric regularisation: a loss on the classes' dimension or curvature, and on its spread."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from pmg_dask.errors import InputError
from pmg_dask.models.estimators import local_curvature, local_dimension
from pmg_dask.models.studyfile import Penalty

_COINCIDENT = 1e-6  # of the distance to the farthest point of the class


class GeometricPenalty(nn.Module):
    """`weight` × the classes' mean measure + `spread` × its standard deviation across classes.

    A batch holds too few points of a class to measure it. So each class's latest `memory`
    embeddings are kept, and a batch's points are measured among them. Gradients reach only the
    batch. In eval mode a batch is measured the same way, and then forgotten.

    `settings` are `weight`, `spread`, `memory`, `k` and `tangent_dim`: see docs/regularisation.md.
    """

    points: Tensor  # (classes, memory, width), a ring for each class
    factors: Tensor  # (classes, memory, factors): what was measured at each point as it came
    seen: Tensor  # (classes,)

    def __init__(self, classes: int, width: int, measure: str = "tle", **settings: Any) -> None:
        super().__init__()
        self.settings = Penalty.parse(settings | {"measure": measure})
        shape = classes, self.settings.memory
        if self.settings.bends and width < 2:
            raise InputError("curvature needs embeddings of at least two features")
        self.register_buffer("points", torch.zeros(*shape, width))
        self.register_buffer(
            "factors", torch.full((*shape, 1 + (measure == "curvature")), torch.nan)
        )
        self.register_buffer("seen", torch.zeros(classes, dtype=torch.long))

    def class_values(self) -> Tensor:
        """Each class's measure over its memory. It is NaN until the class has enough points."""
        return _measure(self.factors)

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        classes, _, width = self.points.shape
        if labels.ndim != 1 or embeddings.shape != (len(labels), width):
            raise InputError(
                f"the penalty takes (n, {width}) embeddings and n labels, not "
                f"{tuple(embeddings.shape)} and {tuple(labels.shape)}"
            )
        if ((labels < 0) | (labels >= classes)).any():
            raise InputError(f"the penalty's labels must run from 0 to {classes - 1}")
        state = [self.points, self.factors, self.seen]
        with torch.autocast(embeddings.device.type, enabled=False):
            x = embeddings.to(self.points.dtype)
            state = state if self.training else [each.clone() for each in state]
            # An overflow in mixed precision must not stay in the memory.
            finite = x.isfinite().all(1)
            x, labels = x[finite], labels[finite].long()
            return (self._loss(x, labels, *state) + x[:0].sum()).to(x.dtype)

    def _loss(
        self, x: Tensor, labels: Tensor, points: Tensor, factors: Tensor, seen: Tensor
    ) -> Tensor:
        settings, size = self.settings, self.settings.memory
        member = labels[:, None] == torch.arange(len(seen), device=x.device)
        rows = torch.arange(len(x), device=x.device)
        arrival = seen[labels] + member.cumsum(0)[rows, labels] - 1
        seen += member.sum(0)
        kept = rows[arrival >= seen[labels] - size]
        slots = labels[kept], arrival[kept] % size
        points[slots] = x.detach()[kept]
        row_in_batch = torch.full(points.shape[:2], -1, device=x.device).index_put_(slots, kept)

        with torch.no_grad():
            distances = torch.linalg.vector_norm(points[labels].sub_(x[:, None]), dim=2)
            distances.masked_fill_(torch.arange(size, device=x.device) >= seen[labels, None], 0)
            # A point is not its own neighbour, and neither are its copies or empty slots.
            excluded = distances <= _COINCIDENT * distances.amax(1, keepdim=True)
            distances, nearest = distances.masked_fill_(excluded, torch.inf).sort(stable=True)
            ready = rows[distances[:, settings.neighbours - 1].isfinite()]
            neighbours = labels[ready, None], nearest[ready, : settings.neighbours]
            fresh = row_in_batch[neighbours]
        local = factors.new_full((len(x), factors.shape[2]), torch.nan, dtype=torch.float64)
        if len(ready):
            live = x[torch.where(fresh >= 0, fresh, ready[:, None])]
            offsets = torch.where(fresh[..., None] >= 0, live, points[neighbours]) - x[ready, None]
            offsets = offsets.double()
            local = local.index_put((ready,), self._at_points(offsets @ offsets.mT))
        remembered = factors.double().index_put(slots, local[kept])
        factors.copy_(remembered.detach())

        counted = (member & ~local[:, :1].isnan()).double()
        present = counted.any(0)
        counted = counted[:, present]
        if not counted.shape[1]:
            return local.new_zeros(())
        overall = _measure(remembered[present]).nan_to_num()
        # `curvature` is zero where quadrics fit no better than noise, and has no gradient there.
        now = (counted.T @ local.nan_to_num() / counted.sum(0)[:, None]).prod(1) * (overall > 0)
        # A few points give a class's value without bias but with much noise, which a standard
        # deviation would count. Weighing them by the memory's standard scores averages it out.
        centred = overall - overall.mean()
        scores = centred / centred.square().mean().clamp(min=1e-24).sqrt()
        return settings.weight * now.mean() + settings.spread * (scores * now).mean()

    def _at_points(self, gram: Tensor) -> Tensor:
        if not self.settings.bends:
            return local_dimension(gram, tight=self.settings.measure == "tle")
        m = min(self.settings.tangent_dim, self.points.shape[2] - 1)
        return local_curvature(gram, m, centred=self.settings.measure == "curvature")


def _measure(factors: Tensor) -> Tensor:
    known = ~factors.isnan()
    means = torch.where(known, factors, 0).sum(1) / known.sum(1).clamp(min=1)
    return torch.where(known.any(1)[:, 0], means.clamp(min=0).prod(1), torch.nan)
