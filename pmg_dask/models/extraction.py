"""A network's embeddings of a dataset, and its predictions, as runs in a store."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import SequentialSampler

from pmg_dask._base.axes import describe, place
from pmg_dask._base.console import messages
from pmg_dask._base.files import Location
from pmg_dask.errors import InputError
from pmg_dask.importing.ingest import add_run
from pmg_dask.models import probe
from pmg_dask.models.conditions import evaluating, unwrapped
from pmg_dask.models.feature_pooling import Pooling, Wishes
from pmg_dask.models.layer_reader import LayerReader
from pmg_dask.models.layers import PENULTIMATE
from pmg_dask.models.libraries import own_classes
from pmg_dask.models.output_classes import match_head
from pmg_dask.models.stream import Embedded, Stream
from pmg_dask.store.embeddings import Store
from pmg_dask.store.numbering import NumberingError


@dataclass(frozen=True)
class Extracted:
    """One run that `extract` put into the store."""

    axes: dict[str, str]
    shape: tuple[int, int]
    predictions: str | None  # "head" or "probe"
    accuracy: float | None
    changed: bool  # False if the store already had exactly this
    receipt: str  # the layer, its pooling and its width, in words


def extract(
    network: nn.Module,
    loader: Iterable[Any],
    store: Location,
    *,
    layers: str | Sequence[str] | None = None,
    pooling: Pooling | None = None,
    channels: str | None = None,
    fit: Iterable[Any] | None = None,
    use_head: bool = True,
    class_names: Sequence[str] | None = None,
    head_classes: Sequence[str] | None = None,
    ids: Any = None,
    trust_predictions: bool = False,
    replace: bool = False,
    progress: bool = True,
    **axes: Any,
) -> list[Extracted]:
    """Run a network over a dataset, and store a run of embeddings for each layer.

    Parameters
    ----------
    network : torch.nn.Module
        It runs on the device where it is.
    loader : iterable
        Batches, each ``(inputs, labels)`` or a mapping with ``labels`` among the inputs.
    store : path or URL
        It is made if need be.
    layers : str or list of str, optional
        Names from ``named_modules()``, patterns such as "blocks.*", "penultimate", "output" or
        "all". If unset, what the classifier reads, which is checked on the first batch.
    pooling : {'mean', 'max', 'first', 'last', 'flatten'} or callable, optional
        How a feature map or a sequence of tokens becomes one vector. If unset, the model's own
        way for "penultimate", and the mean for other layers.
    channels : {'first', 'last'}, optional
        Where a layer has its channels. If unset, where its weights put them.
    fit : iterable, optional
        Other batches, on which to fit a linear probe if the head does not match the classes.
    use_head : bool, default True
        Take the predictions from the network's head, if that matches the classes.
    class_names : list of str, optional
        The names of numbered labels. If unset, the dataset's ``classes``.
    head_classes : list of str, optional
        The names of the head's outputs.
    ids : array_like, optional
        Each sample's id, in the loader's order. If unset, the paths of a folder of images.
    trust_predictions : bool, default False
        Take the head's predictions even if another order of its outputs explains them far better.
    replace : bool, default False
        Replace a stored run that has other data, which is otherwise refused.
    progress : bool, default True
        Show progress on standard error.
    **axes : str or int
        The runs' place in a study: any of dataset, model, seed, split and epoch.

    Returns
    -------
    list of Extracted
        Each run's ``axes``, ``shape`` and ``accuracy``, where its ``predictions`` came from,
        whether the store ``changed``, and a ``receipt`` that says what was read.

    Examples
    --------
    >>> from pmg_dask.models import extract
    >>> import torch
    >>> from torch import nn
    >>> network = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 3))
    >>> batches = [(torch.randn(60, 20), torch.arange(60) % 3)]
    >>> (run,) = extract(network, batches, "store.zarr", model="mlp", progress=False)
    >>> run.shape, run.predictions
    ((60, 32), 'head')
    """
    console = messages(progress)
    named = [layers] if isinstance(layers, str) else list(layers or [])
    place(axes)  # an unknown axis is refused before the work, not after it
    wishes, network = Wishes(pooling, channels), unwrapped(network)
    target = Store(store)
    if not target.folder.is_blank():
        target.runs()  # and so is what is not a store
    if fit is loader:
        raise InputError("a probe needs other samples to fit on than those that it predicts")
    device = next(network.parameters(), torch.empty(0)).device
    head_classes = own_classes(network) if head_classes is None else list(head_classes)
    class_names = None if class_names is None else list(class_names)
    scratch = target.folder.scratch()

    with evaluating(network, device):
        stream = Stream(loader, network, device, class_names)
        classes = len(head_classes) if head_classes else stream.likely_classes
        reader = LayerReader(network, stream.first, named or [PENULTIMATE], wishes, classes)
        console.print(reader.receipt)
        embedded = stream.embed(reader, scratch, console, "Embedding")
        reader.check_classes(len(embedded.classes))
        if reader.padding_remark:
            console.print(reader.padding_remark)
        outputs, reason = None, "the head was not asked for"
        if use_head:
            outputs, reason = _heads_classes(network, embedded, head_classes)
        source, predicted = None, {}
        if outputs:
            console.print(f"Predictions: from the model's head, {reason}.")
            source, predicted = "head", dict.fromkeys(embedded.spools, embedded.choices)
        elif fit is None:
            console.print(f"Predictions: none, as {reason}. A probe needs data to fit on.")
        else:
            console.print(f"Predictions: from a linear probe, as {reason}.")
            others = Stream(fit, network, device, class_names)
            fitted = others.embed(reader, scratch, console, "For the probe")
            source, outputs, predicted = "probe", fitted.classes, _probe(fitted, embedded, device)

    names = {name: i for i, name in enumerate(embedded.classes)}
    numbers = np.array([names.setdefault(name, len(names)) for name in outputs or ()])
    assumed_order = source == "head" and head_classes is None
    paths = _paths(loader, embedded.labels) if ids is None else ids
    runs = []
    for layer, x in embedded.spools.items():
        predictions = numbers[predicted[layer]] if predicted else None
        labels, (n, p) = embedded.labels, x.shape
        at = place(axes | {"layer": layer} if named else axes)
        options: Any = {
            "class_names": list(names),
            "depth": reader.depth(layer),
            "replace": replace,
        }
        # A probe is fitted to these very labels, and a name is better evidence than any count.
        options["trust_predictions"] = trust_predictions or not assumed_order
        options |= {"ids": paths, "predictions": predictions}
        if source == "head" and embedded.head_width > 1:  # so that the store keeps the logits
            options |= {"predictions": embedded.logits, "prediction_names": outputs}
        try:
            changed = add_run(store, x, labels, **options | at)
        except NumberingError as error:
            raise InputError(
                f"{error.evidence}. The head's outputs seem to be in another order: name them with "
                "--head-classes (head_classes=), or pass --trust-predictions"
            ) from error
        accuracy = None if predictions is None else float(np.mean(predictions == labels))
        runs.append(Extracted(at, (n, p), source, accuracy, changed, reader.describe(layer)))
        right = "" if accuracy is None else f", {accuracy:.1%} right"
        console.print(
            f"{'Stored' if changed else 'Already stored'} {describe(at)}: {n:,} × {p:,}{right}"
        )
    return runs


def _heads_classes(
    network: nn.Module, embedded: Embedded, head_classes: Sequence[str] | None
) -> tuple[list[str] | None, str]:
    """The class that each output predicts, or None; and the reason, in words."""
    order = getattr(network, "class_order", None)
    outputs, reason = match_head(embedded.head_width, head_classes, embedded.classes, order)
    if outputs and embedded.present().isdisjoint(outputs[i] for i in np.unique(embedded.choices)):
        return None, "the model's head never predicts any of the classes"
    return outputs, reason


def _paths(loader: Any, labels: np.ndarray) -> list[bytes] | None:
    """Each image's path within its folder, if the loader went through one in order."""
    dataset = getattr(loader, "dataset", None)
    samples, root = getattr(dataset, "samples", None), getattr(dataset, "root", None)
    sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    if not isinstance(sampler, SequentialSampler) or not root or not isinstance(samples, list):
        return None
    are_files = all(isinstance(x, tuple) and isinstance(x[0], str | os.PathLike) for x in samples)
    if not are_files or [x[-1] for x in samples] != labels.tolist():
        return None
    return [os.fsencode(os.path.relpath(x[0], root)) for x in samples]  # a name may be no UTF-8


def _probe(fit: Embedded, embedded: Embedded, device: torch.device) -> dict[str, np.ndarray]:
    if missing := sorted(embedded.present() - fit.present()):
        raise InputError(f"the probe has no sample of the class {missing[0]!r} to fit on")
    return {
        layer: probe.predict(fit.spools[layer], fit.labels, spool, device)
        for layer, spool in embedded.spools.items()
    }
