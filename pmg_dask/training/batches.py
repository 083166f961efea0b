"""Shuffled and augmented batches, cut from images that stay on the device."""

from collections.abc import Iterator

import torch
from torch import Tensor


def steps_per_epoch(n: int, batch_size: int) -> int:
    return max(1, n // batch_size)


def training_batches(
    images: Tensor, labels: Tensor, batch_size: int, shift: float, flip: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    """One epoch of (n, size, size, 3) images, without the last, incomplete batch.

    Each image is moved by up to `shift` of its size, with reflection at the edges, and perhaps
    mirrored. All of that is one gather per batch, drawn from torch's CPU generator.
    """
    n, size = images.shape[:2]
    reach = round(shift * size)
    order = torch.randperm(n).to(images.device)
    offsets = torch.randint(-reach, reach + 1, (2, n, 1)).to(images.device)
    mirrored = (torch.rand(n, 1) < 0.5 * flip).to(images.device)
    moved = (torch.arange(size, device=images.device) + offsets).abs()
    rows, columns = size - 1 - (size - 1 - moved).abs()
    columns = torch.where(mirrored, columns.flip(1), columns)
    for step in range(steps_per_epoch(n, batch_size)):
        span = slice(step * batch_size, (step + 1) * batch_size)
        chosen = order[span]
        yield (
            images[chosen[:, None, None], rows[span, :, None], columns[span, None]],
            labels[chosen],
        )
