"""Padding on the side on which it does not change a text's embedding."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import torch
from torch import Tensor

from pmg_dask.models.batches import Inputs, Key, largest


def padded(inputs: Inputs, key: Key, side: str) -> Inputs:
    """The same texts with their padding on the "left" or the "right". `key` leads to the mask."""
    real = inputs.tensors[key].bool()
    order = (real if side == "left" else ~real).byte().argsort(dim=1, stable=True)
    rows = torch.arange(len(real), device=real.device)[:, None]
    return inputs.changed(lambda x: x[rows, order] if x.shape[:2] == real.shape else x)


def harmless_side(
    inputs: Inputs, key: Key, embed: Callable[[Inputs], Mapping[str, Tensor]], tolerance: float
) -> tuple[str | None, str]:
    """The side to move padding to, if any, and a remark.

    BERT counts positions from the left and XLNet reads its last token, so each needs its own side.
    The shortest text, run without padding, shows which.
    """
    row = int(inputs.tensors[key].bool().sum(1).argmin())
    text = inputs.rows(row, row + 1)
    real = text.tensors[key].bool()
    errors: dict[str | None, float] = {}
    # A network may take one length only, or one size of batch.
    with suppress(RuntimeError, AssertionError, ValueError, IndexError):
        alone = embed(text.changed(lambda x: x[:, real[0]] if x.shape[:2] == real.shape else x))
        for side in None, "right", "left":
            features = embed(padded(text, key, side) if side else text.copy())
            errors[side] = max(
                largest(features[name] - x) / (largest(x) or 1) for name, x in alone.items()
            )
            if errors[side] <= tolerance:
                break
    if not errors or errors[None] <= tolerance:
        return None, ""
    best = min(errors, key=errors.__getitem__)
    if errors[best] < errors[None] / 10:
        return best, f"Padding: moved to the {best}, as it changed the embeddings where it was."
    return None, "Padding: it changes this model's embeddings. Batches of one sample need none."
