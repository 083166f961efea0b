"""`pmg import`: files into a store, with a receipt for each run."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from typing import Any

import numpy as np

from pmg_dask._base.arrays import as_array, cpu_count
from pmg_dask._base.axes import describe
from pmg_dask._base.console import counted, listed
from pmg_dask._base.validation import split_names
from pmg_dask.errors import InputError, OptionError
from pmg_dask.importing.assembly import assemble
from pmg_dask.importing.faults import naming
from pmg_dask.importing.final_layer import logits_of_head
from pmg_dask.importing.ingest import Prepared, prepare
from pmg_dask.importing.parts import Part
from pmg_dask.importing.placing import RunFiles
from pmg_dask.importing.roles import NAMES, Hints, is_index
from pmg_dask.store.embeddings import Store

_MOST_THREADS = 8

type Receipt = tuple[dict[str, str], str]
"""A run's axes, and what was read for it."""


@dataclass(frozen=True)
class Destination:
    """Where runs go, and how."""

    store: Store
    replace: bool = False
    dry_run: bool = False
    layer_order: str | None = None


def import_files(
    runs: Sequence[RunFiles], to: Destination, hints: Hints
) -> Iterator[list[Receipt]]:
    """Import several at a time, and yield the receipts of each in turn."""
    hints = replace_fields(hints, scratch=to.store.folder.scratch())

    def import_run(run: RunFiles) -> list[Receipt]:
        name = run.name if len(run.files) == 1 else f"{run.name} ({len(run.files):,} shards)"
        with naming(run.name), ExitStack() as stack:
            parts = list(assemble(run, hints, stack))
            return [(each[0].axes, f"{name}: {_import_part(*each, to, hints)}") for each in parts]

    with ThreadPoolExecutor(min(_MOST_THREADS, cpu_count())) as pool:
        yield from pool.map(import_run, runs)  # an error cancels the files not yet begun


def _import_part(part: Part, keep: np.ndarray, to: Destination, hints: Hints) -> str:
    arrays = {role: array for role, array in part.arrays.items() if role != "split"}
    if hints.shift_predictions:
        arrays["prediction_names"] = _shifted(arrays.get("predictions"), hints.shift_predictions)
    if of_head := logits_of_head(part):
        arrays["logits"] = of_head
    ids = next((name for name in part.ids if not is_index(name)), None)
    prepared = prepare(
        part.axes,
        hints.scratch,
        **arrays,
        ids=part.ids.get(ids or ""),
        depth=_depth(to.layer_order, part.axes),
        unlabelled=hints.unlabelled,
        trust_predictions=hints.trust_predictions,
        keep=keep,
    )
    classes, rows = len(prepared.run.sizes), sum(prepared.run.sizes)
    if rows >= 10 and classes > 0.8 * rows:
        raise OptionError(
            f"{part.sources['labels']} gives {classes:,} classes for {rows:,} rows, such as "
            f"{prepared.run.labels[0]!r}, so it is no labels: name those with --labels"
        )
    _refuse_false_features(part)
    if to.dry_run:
        outcome = "would be"
    else:
        outcome = "imported as" if to.store.add(*prepared[:4], to.replace) else "already stored as"
    sources = {
        role: part.sources[role] for role in [*NAMES, "prediction_names"] if role in part.sources
    }
    unused = part.unused
    if not prepared.run.has_logits:
        sources.pop("logits", None)
    elif of_head:
        sources["logits"] = f"computed from {listed(part.head)}"
        unused = [name for name in unused if name not in part.head]
    sources |= {"ids": repr(ids)} if ids else {}
    return "\n    ".join([f"{outcome} {describe(part.axes)}", *_receipt(prepared, sources, unused)])


def _refuse_false_features(part: Part) -> None:
    """A matrix that was a table once may still have its index, or its labels, as a column."""
    if part.rows < 20:
        return
    x = np.asarray(as_array(part.arrays["embeddings"][:200]))
    kinds = {"numbers the rows": (np.diff(x, axis=0) == 1).all(axis=0)}
    labels = np.asarray(part.arrays["labels"][:200])
    if labels.shape == (len(x),) and labels.dtype.kind in "iuf" and len(np.unique(labels)) > 2:
        kinds["repeats the labels"] = (x == labels[:, None]).all(axis=0)
    for kind, columns in kinds.items():
        if columns.any() and x.shape[1] > 1:
            column = int(columns.argmax())
            fault = f"column {column} of the embeddings {kind}"
            if len(part.feature_names) > 1:
                raise OptionError(f"{fault}: pass --ignore {part.feature_names[column]!r}")
            raise InputError(f"{fault}: save the array without it")


def _shifted(predictions: Any, shift: int) -> dict[int, int]:
    """For each number that a prediction may be, the label that it stands for."""
    if predictions is None:
        raise OptionError("--shift-predictions was given, and there are no predictions")
    shape: Any = getattr(predictions, "shape", None) or np.shape(predictions)
    if len(shape) == 2 and min(shape) > 1:
        return {column: column + shift for column in range(shape[1])}
    numbers = [x for x in map(str, np.unique(predictions)) if x.removesuffix(".0").isdecimal()]
    if not numbers:
        raise OptionError("--shift-predictions is for predictions that are numbers")
    return {int(float(number)): int(float(number)) + shift for number in numbers}


def _depth(layer_order: str | None, axes: Mapping[str, str]) -> int | None:
    """A run's place in an order such as "stem,block1,head"."""
    if not layer_order:
        return None
    layers = split_names(layer_order)
    if len(set(layers)) < len(layers):
        raise OptionError("--layer-order names a layer twice")
    if "layer" not in axes:
        raise OptionError("--layer-order needs its layer: give --layer, or {layer} in --pattern")
    if axes["layer"] not in layers:
        raise OptionError(f"--layer-order lacks the layer {axes['layer']!r}")
    return layers.index(axes["layer"])


def _receipt(prepared: Prepared, sources: Mapping[str, str], unused: Sequence[str]) -> list[str]:
    run = prepared.run
    accuracy = "no accuracy"
    if run.mean_accuracy is not None:
        kind = "held out" if run.held_out else "on training data, so not used"
        accuracy = f"mean accuracy {run.mean_accuracy:.1%} ({kind})"
    lines = [
        f"{sum(run.sizes):,} rows × {run.width:,} features; {accuracy}",
        f"classes: {len(run.sizes):,}, of {run.size_range} rows each: {listed(run.labels)}",
        "; ".join(f"{role.replace('_', ' ')}: {source}" for role, source in sources.items()),
    ]
    left_out = {"unlabelled row": prepared.classes.unlabelled, "repeated row": prepared.repeats}
    if counts := [counted(count, what) for what, count in left_out.items() if count]:
        lines.append(f"left out: {' and '.join(counts)}")
    return [*lines, f"not used: {listed(unused)}"] if unused else lines
