"""`pmg extract`: a transformers model over a table of texts."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from pmg_dask._base.console import counted
from pmg_dask._base.files import Location
from pmg_dask._base.splits import is_training
from pmg_dask.errors import InputError
from pmg_dask.importing.faults import naming
from pmg_dask.importing.texts import Texts, read_texts
from pmg_dask.models.extraction import Extracted, extract
from pmg_dask.models.invocation import device_named, lines_of, run_name, within_memory
from pmg_dask.models.text_models import load_text_model
from pmg_dask.store.classes import group_rows


def extract_texts(
    model: str,
    texts: str,
    store: Location,
    say: Callable[[str], None],
    *,
    labels: str | None = None,
    encoding: str | None = None,
    unlabelled: str | None = None,
    fit: Path | None = None,
    head_classes: Path | None = None,
    name: str | None = None,
    split: str | None = None,
    device: str | None = None,
    batch_size: int = 64,
    **options: Any,
) -> list[Extracted]:
    """The options are those of the command; the rest go to `extract`. Each split is a run."""
    chosen = device_named(device)
    if fit and Path(texts).resolve() == fit.resolve():
        raise InputError("--fit needs other texts than --texts, or accuracy would mean nothing")
    table, splits = _labelled(texts, labels, encoding, unlabelled, say)
    if split and len(splits) > 1 and split not in splits:
        raise InputError(f"{texts} has the splits {', '.join(splits)}: give --split one of them")
    if split and all(map(is_training, splits)) and not is_training(split):
        raise InputError(f"the rows of {texts} are of a training split: leave --split out")
    if split:
        splits = {split: splits.get(split, next(iter(splits.values())))}
    loaded = load_text_model(model, own_pooling=not options.get("pooling"))
    say(f"Weights: {loaded.weights}.\nPreprocessing: {loaded.preprocessing}.")

    def loader(table: Texts, rows: Any) -> DataLoader[int]:
        def batch(some_rows: list[int]) -> dict[str, Any]:
            assert table.labels is not None
            inputs = loaded.transform([table.texts[row] for row in some_rows])
            return dict(inputs) | {"labels": table.labels[some_rows]}

        return DataLoader(rows, batch_size, collate_fn=batch)

    probe = None
    if fit:
        other, parts = _labelled(str(fit), labels, encoding, unlabelled, say)
        trained = [rows for name, rows in parts.items() if is_training(name)]
        probe = loader(other, np.concatenate(trained or [*parts.values()]))
    runs = []
    for split, rows in splits.items():
        of_split = f" of {split}" if split else ""
        say(f"Embedding {counted(len(rows), 'text')}{of_split} with {model}.")
        with within_memory(batch_size):
            runs += extract(
                loaded.network.to(chosen),
                loader(table, rows),
                store,
                fit=probe,
                class_names=table.class_names,
                head_classes=lines_of(head_classes) if head_classes else None,
                ids=[table.ids[row] for row in rows],
                model=name or run_name(model, None),
                split=split,
                **options,
            )
    return runs


def _labelled(
    given: str,
    labels: str | None,
    encoding: str | None,
    unlabelled: str | None,
    say: Callable[[str], None],
) -> tuple[Texts, dict[str, np.ndarray]]:
    """The table, and by split its rows that have a text and a label."""
    table = read_texts(given, labels, encoding or "utf-8-sig")
    if table.labels is None:
        raise InputError(f"{given} has no column of labels: name it with --labels")
    has_text = np.array([bool(text.strip()) for text in table.texts])
    if not has_text.any():
        raise InputError(f"no row of {given} has a text")
    with naming(given):  # the importer's rules say which labels are none, or are misspelt
        classes = group_rows(len(has_text), table.labels, unlabelled=unlabelled, keep=has_text)
    usable = np.isin(np.arange(len(has_text)), classes.rows)
    if not usable.all():
        say(f"Left out of {given}: {counted(int((~usable).sum()), 'row')} with no text or label.")
    splits = table.splits
    names = list(dict.fromkeys(splits[usable].tolist()))
    if len(names) > 1 and not all(
        name[:1].isalpha() and name not in ("True", "False") for name in names
    ):
        raise InputError(f"the splits of {given} must have names such as train and test")
    return table, {name: np.flatnonzero(usable & (splits == name)) for name in names}
