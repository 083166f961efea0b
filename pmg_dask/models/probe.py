"""A linear probe: multinomial logistic regression that reads its rows from disk."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pmg_dask._base.spool import Spool, blocks
from pmg_dask.errors import InputError

C = 0.1
"""The inverse strength of the L2 penalty on standardised features, as in scikit-learn."""

_ITERATIONS = 100


def predict(fit: Spool, labels: np.ndarray, rows: Spool, device: torch.device) -> np.ndarray:
    """Fit to `fit` and its `labels`, and return one of those labels for each of `rows`."""
    n, p = fit.shape
    names, codes = np.unique(labels, return_inverse=True)
    targets = torch.as_tensor(codes, device=device)
    mean = sum(x.sum(0, np.float64) for _, x in blocks(fit)) / n
    variance = sum(np.square(x - mean).sum(0) for _, x in blocks(fit)) / n
    if not np.isfinite(variance).all():
        raise InputError("the embeddings that the probe is fitted on are not all finite")
    shift, scale = (
        torch.tensor(values, dtype=torch.float32, device=device)
        for values in (mean, np.sqrt(np.where(variance > 0, variance, 1)))
    )
    weight = torch.zeros(len(names), p, device=device, requires_grad=True)
    bias = torch.zeros(len(names), device=device, requires_grad=True)

    def scores(spool: Spool) -> Iterator[tuple[slice, Tensor]]:
        for start, block in blocks(spool):
            x = torch.tensor(block, device=device).sub_(shift).div_(scale)
            yield slice(start, start + len(x)), functional.linear(x, weight, bias)

    optimiser = torch.optim.LBFGS(
        [weight, bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimiser.zero_grad()
        total = weight.square().sum() / (2 * C * n)
        total.backward()
        for span, logits in scores(fit):
            loss = functional.cross_entropy(logits, targets[span], reduction="sum") / n
            loss.backward()
            total = total.detach() + loss.detach()
        return total

    optimiser.step(objective)
    with torch.no_grad():
        return names[np.concatenate([logits.argmax(1).cpu().numpy() for _, logits in scores(rows)])]
