"""One pass over a loader, with the embeddings kept on disk."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import nn

from pmg_dask._base.spool import Spool
from pmg_dask.errors import InputError
from pmg_dask.models.batches import Inputs, unpack
from pmg_dask.models.conditions import widener
from pmg_dask.models.layer_reader import LayerReader
from pmg_dask.store.classes import distinct_names


@dataclass(frozen=True)
class Embedded:
    spools: dict[str, Spool]
    classes: list[str]
    labels: np.ndarray  # positions in `classes`
    choices: np.ndarray  # each row's largest output of the head
    logits: Spool | None

    @property
    def head_width(self) -> int:
        return self.logits.shape[1] if self.logits else 0

    def present(self) -> set[str]:
        return {self.classes[label] for label in np.unique(self.labels)}


class Stream:
    """A loader's batches on the network's device. The `first` can be seen before the pass."""

    def __init__(
        self,
        loader: Iterable[Any],
        network: nn.Module,
        device: torch.device,
        class_names: Sequence[str] | None,
    ) -> None:
        dataset = getattr(loader, "dataset", None)
        self._names = class_names or getattr(dataset, "classes", None)
        # A DataLoader has `__len__` even when its dataset has none.
        has_length = dataset is None or isinstance(dataset, Sized)
        self._total = len(loader) if isinstance(loader, Sized) and has_length else None
        self._rest = _batches(loader, network, device)
        if (first := next(self._rest, None)) is None:
            raise InputError("the loader gave no samples")
        self.first, self._first_labels = first

    @property
    def likely_classes(self) -> int | None:
        """How many there are, by their names or by a first batch large enough to hold them all."""
        if self._names is not None:
            return len(self._names)
        distinct = len(set(self._first_labels))
        return distinct if 4 * distinct <= len(self._first_labels) else None

    def embed(
        self, reader: LayerReader, scratch: str | None, console: Console, title: str
    ) -> Embedded:
        batches = chain([(self.first, self._first_labels)], self._rest)
        shown = track(batches, title, self._total, console=console, disable=not console.is_terminal)
        spools: dict[str, Spool] = {}
        given: list[Any] = []
        choices: list[int] = []
        outputs = None
        for inputs, labels in shown:
            with torch.no_grad():
                features, logits = reader(inputs)
            for layer, x in features.items():
                rows = x.cpu().numpy()
                if layer not in spools:
                    spools[layer] = Spool(rows, scratch)
                _check_rows(layer, rows.shape, (len(labels), spools[layer].shape[1]))
                spools[layer].append(rows)
            given += labels
            if logits is not None:
                rows = logits.float().reshape(len(labels), -1).cpu().numpy()
                outputs = outputs or Spool(rows, scratch)
                outputs.append(rows)
                choices += rows.argmax(1).tolist()
        return Embedded(spools, *_named(given, self._names), np.array(choices), outputs)


def _batches(
    loader: Iterable[Any], network: nn.Module, device: torch.device
) -> Iterator[tuple[Inputs, list[Any]]]:
    widen = widener(network)
    try:
        for inputs, labels in map(unpack, loader):
            if labels:
                yield inputs.to(device).changed(widen), labels
    except InputError as error:  # a DataLoader's worker puts its whole traceback in the message
        raise InputError(str(error).rpartition("InputError: ")[2].strip()) from error


def _check_rows(layer: str, shape: tuple[int, ...], expected: tuple[int, int]) -> None:
    if shape[0] != expected[0]:
        raise InputError(
            f"the layer {layer!r} gave {shape[0]} rows for {expected[0]} samples: "
            "choose one whose first axis is the batch"
        )
    if shape[1] != expected[1]:
        raise InputError(
            f"the layer {layer!r} gave {expected[1]} features for one batch and {shape[1]} for "
            "another: pool it, or give every input the same size"
        )


def _named(labels: list[Any], names: Sequence[str] | None) -> tuple[list[str], np.ndarray]:
    """The classes in order, and each label's position among them."""
    distinct, codes = np.unique(labels, return_inverse=True)
    if distinct.dtype.kind == "U":
        classes = list(dict.fromkeys([*(names or ()), *distinct.tolist()]))
        return classes, np.array([classes.index(name) for name in distinct])[codes]
    numbers = distinct.astype(int)
    if (numbers != distinct).any():
        raise InputError("labels must be whole numbers or text")
    if names is None:
        return list(map(str, numbers)), codes
    if numbers[0] < 0 or numbers[-1] >= len(names):
        raise InputError(
            f"labels run from {numbers[0]} to {numbers[-1]}, and there are {len(names)} class names"
        )
    return list(distinct_names(dict(enumerate(map(str, names)))).values()), numbers[codes]
