"""Geometric regularisation: a loss on the classes' dimension or curvature, and on its spread."""

from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn

from pmg_dask._base.reference import described
from pmg_dask.errors import InputError
from pmg_dask.models.differentiable import local_curvature, local_dimension
from pmg_dask.models.options import PenaltySettings

_COINCIDENT = 1e-6  # of the distance to the farthest point of the class


@described(PenaltySettings)
class GeometricPenalty(nn.Module):
    """A loss: `weight` × the classes' mean measure + `spread` × its standard deviation.

    A batch holds too few points of a class to measure it. So each class's latest `memory`
    embeddings are kept, and a batch's points are measured among them. Gradients reach only the
    batch. In eval mode a batch is measured the same way, and then forgotten.

    Parameters
    ----------
    classes : int
        The number of classes.
    width : int
        The features of an embedding.
    measure : {'tle', 'mle', 'curvature', 'paper_curvature'}, default 'tle'
        What to penalise.
    {settings}

    Examples
    --------
    >>> import torch
    >>> from pmg_dask.models import GeometricPenalty
    >>> penalty = GeometricPenalty(classes=3, width=8, weight=0.03)
    >>> embeddings = torch.randn(90, 8, requires_grad=True)
    >>> penalty(embeddings, torch.arange(90) % 3).backward()
    >>> embeddings.grad.shape, penalty.class_values().shape
    (torch.Size([90, 8]), torch.Size([3]))
    """

    # A class's slots are a ring, and one more that takes whatever is not to be kept. Masks stand
    # in for selections throughout, since a selection would make the host wait for the GPU.
    points: Tensor  # (classes, slots, width)
    factors: Tensor  # (classes, slots, factors): what was measured at each point as it came
    seen: Tensor  # (classes,)
    stand_in: Tensor  # the products of a harmless neighbourhood, for points that have none

    def __init__(self, classes: int, width: int, measure: str = "tle", **settings: Any) -> None:
        super().__init__()
        self.settings = PenaltySettings.parse(settings | {"measure": measure})
        if self.settings.bends and width < 2:
            raise InputError("curvature needs embeddings of at least two features")
        shape, k = (classes, self.settings.memory + 1), self.settings.neighbours
        factors = torch.full((*shape, 1 + (measure == "curvature")), torch.nan)
        offsets = torch.randn(k, k, generator=torch.Generator().manual_seed(0))
        offsets = offsets[offsets.norm(dim=1).argsort()]
        self.register_buffer("points", torch.zeros(*shape, width))
        self.register_buffer("factors", factors)
        self.register_buffer("seen", torch.zeros(classes, dtype=torch.long))
        self.register_buffer("stand_in", offsets @ offsets.T, persistent=False)

    def class_values(self) -> Tensor:
        """Each class's measure over its memory. It is NaN until the class has enough points."""
        factors = self.factors[:, :-1]
        return torch.where(factors.isnan().all(1)[:, 0], torch.nan, _measure(factors))

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """Samples with a negative label are left out, as `cross_entropy` leaves out -100."""
        classes, _, width = self.points.shape
        if labels.ndim != 1 or embeddings.shape != (len(labels), width):
            raise InputError(
                f"the penalty takes (n, {width}) embeddings and n labels, not "
                f"{tuple(embeddings.shape)} and {tuple(labels.shape)}"
            )
        if labels.is_cpu and (labels >= classes).any():  # a GPU fails by itself, on the index
            raise InputError(f"the penalty's labels must run from 0 to {classes - 1}")
        state = [self.points, self.factors, self.seen]
        points, factors, seen = state if self.training else [each.clone() for each in state]
        with torch.autocast(embeddings.device.type, enabled=False):
            # An overflow in mixed precision must not stay in the memory.
            valid = embeddings.isfinite().all(1) & (labels >= 0)
            x = torch.where(valid[:, None], embeddings.to(points.dtype), 0)
            if self.training and self.settings.bends and self.settings.clip and x.requires_grad:
                x.register_hook(partial(_clipped, most=self.settings.clip))
            labels = labels.long().clamp(min=0)
            member = valid[:, None] & (labels[:, None] == torch.arange(classes, device=x.device))

            slots = labels, self._admit(member, labels, seen)
            points[slots] = x.detach()
            local = self._at_points(x, valid, slots, points, seen)
            remembered = factors.double().index_put(slots, local)
            factors.copy_(remembered.detach())
            return self._loss(local, member, _measure(remembered[:, :-1])).to(x.dtype)

    def _admit(self, member: Tensor, labels: Tensor, seen: Tensor) -> Tensor:
        """Count the batch in, and give each of its points a slot."""
        size = self.settings.memory
        arrival = seen[labels] + (member.cumsum(0) * member).sum(1) - 1
        seen += member.sum(0)
        return torch.where(member.any(1) & (arrival >= seen[labels] - size), arrival % size, size)

    def _at_points(
        self, x: Tensor, valid: Tensor, slots: tuple[Tensor, Tensor], points: Tensor, seen: Tensor
    ) -> Tensor:
        """The measure's factors at each point of the batch; NaN where it lacks neighbours."""
        settings, (labels, _), device = self.settings, slots, x.device
        rows = torch.arange(len(x), device=device)
        with torch.no_grad():
            distances = torch.linalg.vector_norm(points[labels].sub_(x[:, None]), dim=2)[:, :-1]
            empty = torch.arange(settings.memory, device=device) >= seen[labels, None]
            distances = distances.masked_fill(empty, 0)
            # A point is not its own neighbour, and neither are its copies.
            excluded = distances <= _COINCIDENT * distances.amax(1, keepdim=True)
            distances, nearest = distances.masked_fill(excluded, torch.inf).sort(stable=True)
            ready = valid & distances[:, settings.neighbours - 1].isfinite()
            neighbours = labels[:, None], nearest[:, : settings.neighbours]
            fresh = rows.new_full(points.shape[:2], -1).index_put_(slots, rows)[neighbours]
        live = x[torch.where(fresh >= 0, fresh, rows[:, None])]
        offsets = (
            torch.where(fresh[..., None] >= 0, live, points[neighbours]) - x[:, None]
        ).double()
        gram = torch.where(ready[:, None, None], offsets @ offsets.mT, self.stand_in)
        if settings.bends:
            m = min(settings.tangent_dim, x.shape[1] - 1)
            local = local_curvature(gram, m, centred=settings.measure == "curvature")
        else:
            local = local_dimension(gram, tight=settings.measure == "tle")
        return torch.where(ready[:, None], local, torch.nan)

    def _loss(self, local: Tensor, member: Tensor, overall: Tensor) -> Tensor:
        """From the batch's factors, and each class's measure over its whole memory."""
        counted = (member & ~local[:, :1].isnan()).double()
        sizes = counted.sum(0)
        share = sizes.sign() / sizes.sign().sum().clamp(min=1)  # equal, among the batch's classes
        # `curvature` is zero where quadrics fit no better than noise, and has no gradient there.
        now = _product(counted.T @ local.nan_to_num() / sizes.clamp(min=1)[:, None]) * (overall > 0)
        # A few points give a class's value with much noise, which a standard deviation would
        # count. Weighing them by the memory's standard scores averages the noise out.
        centred = overall - share @ overall
        scores = centred / (share @ centred.square()).clamp(min=1e-24).sqrt()
        return share @ (now * (self.settings.weight + self.settings.spread * scores))


def _clipped(gradient: Tensor, most: float) -> Tensor:
    """Cut each point's gradient to `most` times the geometric mean of their lengths.

    |det θ|^(1/m) is infinitely steep where θ is singular, and one such point can wreck a training.
    """
    lengths = gradient.norm(dim=1, keepdim=True)
    limit = most * torch.where(lengths > 0, lengths.log(), torch.nan).nanmean().exp()
    return torch.where(lengths > limit, gradient * (limit / lengths), gradient)


def _measure(factors: Tensor) -> Tensor:
    known = ~factors.isnan()
    return _product(
        (torch.where(known, factors, 0).sum(1) / known.sum(1).clamp(min=1)).clamp(min=0)
    )


def _product(factors: Tensor) -> Tensor:
    """Of each row. The gradient of `Tensor.prod` waits for the GPU, to look for zeros."""
    return reduce(torch.mul, factors.unbind(1))
