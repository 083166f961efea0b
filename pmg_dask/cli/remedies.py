"""What helps."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pmg_dask.cli.app import command, say, write
from pmg_dask.cli.options import SELECTING, Group, Where, option, setting

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    import pandas as pd

    from pmg_dask.diagnosis.remedies.remedy import Remedy
    from pmg_dask.diagnosis.remedies.requests import Request

StoreOrResults = Annotated[
    str, Argument(metavar="STORE", help="The --store of `pmg import`, or --out of `pmg run`.")
]
Aim = Annotated[
    str | None,
    option("What to raise: worst (by default), accuracy, balanced or f1.", "--objective"),
]
Budget = Annotated[
    float,
    Option(
        help="The points of accuracy, and of balanced accuracy, that the worst classes may cost."
    ),
]
Floors = Annotated[list[str] | None, option("A floor for one class, such as cat=0.9.")]


@dataclass(frozen=True)
class Networks(Group):
    """Which networks (separate names by commas)."""

    models: Annotated[str | None, setting(SELECTING, "model")] = None
    seeds: Annotated[str | None, setting(SELECTING, "seed")] = None
    results: Annotated[
        str | None, option("The --out of `pmg run`, whose neighbours are then not found again.")
    ] = None


@command
def improve(
    store: StoreOrResults,
    networks: Networks,
    where: Where,
    objective: Aim = None,
    budget: Budget = 1.0,
    costs: Annotated[
        Path | None, option("Lower the mean cost, by a table of label, predicted and cost.")
    ] = None,
    min_precision: Floors = None,
    min_recall: Floors = None,
    candidates: Annotated[
        str, Option(help="Names, separated by commas; or all, offsets or heads.")
    ] = "default",
    output: Annotated[Path | None, option("A .npz file for the remedy.", "-o", "--output")] = None,
    table: Annotated[Path | None, option("A CSV file for the table of candidates.")] = None,
    by_class: Annotated[
        Path | None, option("A CSV file for each class's precision and recall.")
    ] = None,
) -> None:
    """Try remedies on held-out rows, and give the best for an objective."""
    from pmg_dask.diagnosis.remedies.requests import Request
    from pmg_dask.errors import InputError
    from pmg_dask.importing.costs import read_costs
    from pmg_dask.report import remedies

    if output and output.suffix != ".npz":
        raise InputError(f"a remedy is a .npz file, and {output} is none: use --table for a CSV")
    floors = _floors(min_precision), _floors(min_recall)
    request = Request.of(objective, budget, candidates, costs and read_costs(costs), *floors)
    found = []
    for remedy in _remedies(store, networks, where, request):
        print(remedies.summary(remedy), end="\n\n", flush=True)
        found.append(remedy)
    if table:
        _write_tables(table, found, [remedy.table for remedy in found])
    if by_class:
        _write_tables(by_class, found, [remedy.classes for remedy in found])
    for remedy, file in zip(found, _files(output, found), strict=False):
        remedy.save(file)
        say(remedies.recipe(remedy, str(file)))
    if not output and any(remedy.name != "no_change" for remedy in found):
        say("To save it, add -o remedy.npz.")


@command
def balance(
    store: StoreOrResults,
    networks: Networks,
    where: Where,
    objective: Aim = None,
    budget: Budget = 1.0,
    output: Annotated[
        Path | None,
        option("A CSV file for the offsets. By default, standard output.", "-o", "--output"),
    ] = None,
    curve: Annotated[Path | None, option("A CSV file for the whole trade-off.")] = None,
    training_only: Annotated[
        bool, option("Use held-out labels only to judge the offsets.", "--training-only")
    ] = False,
) -> None:
    """Find offsets for the logits that raise the weakest classes, and weights for training."""
    from pmg_dask.diagnosis.remedies.requests import Request
    from pmg_dask.report import remedies

    request = Request.of(objective, budget, "offsets", training_only=training_only)
    found, offsets = [], []
    for remedy in _remedies(store, networks, where, request):
        say(remedies.summary(remedy) + "\n")
        found.append(remedy)
        labels = remedy.classes[["label"]].reset_index(names="column")
        offsets.append(labels.assign(offset=remedy.offsets, weight=remedy.weights))
    _write_tables(output, found, offsets)
    if curve:
        _write_tables(curve, found, [remedy.curve for remedy in found])
    if len(found) > 1:
        say("The table has each network's offsets: keep one with --models and --seeds. Then:")
    column = f"pd.read_csv({str(output or 'offsets.csv')!r}).offset.to_list()"
    for line in dict.fromkeys(remedies.adding_offsets(remedy, column) for remedy in found):
        say(f"To apply them: {line}")


def _remedies(store: str, networks: Networks, where: Where, request: Request) -> Iterator[Remedy]:
    from pmg_dask.pipeline.networks import improve_store
    from pmg_dask.plan.selection import Selection
    from pmg_dask.runtime.settings import ClusterSettings

    selection = Selection.parse({"model": networks.models, "seed": networks.seeds})
    settings = ClusterSettings.load(None, where.given())
    return improve_store(store, selection, request, settings, say, results=networks.results)


def _floors(texts: list[str] | None) -> dict[str, float]:
    from pmg_dask.errors import InputError

    floors = {}
    for text in texts or []:
        label, _, least = text.rpartition("=")
        try:
            floors[label] = float(least)
        except ValueError:
            label = ""
        if not label:
            raise InputError(f"a floor is a class and a number, such as cat=0.9, and not {text!r}")
    return floors


def _write_tables(file: Path | None, found: Sequence[Remedy], frames: list[pd.DataFrame]) -> None:
    """Each row begins with its network's axes."""
    import pandas as pd

    from pmg_dask.analysis import tables

    pairs = zip(found, frames, strict=True)
    placed = [pd.DataFrame(remedy.verdict.axes | dict(frame.items())) for remedy, frame in pairs]
    write(file, tables.to_csv(pd.concat(placed)))


def _files(output: Path | None, found: Sequence[Remedy]) -> list[Path]:
    """Several networks have a file each, named for their axes."""
    if not output or len(found) == 1:
        return [output] if output else []
    names = [re.sub(r"[^\w.]+", "-", "-".join(each.verdict.axes.values()))[:100] for each in found]
    if len({name.casefold() for name in names}) < len(names):
        names = [f"{name}-{i}" for i, name in enumerate(names)]
    return [output.with_stem(f"{output.stem}-{name}") for name in names]
