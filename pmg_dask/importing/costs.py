"""A table of what each kind of error costs."""

from contextlib import ExitStack
from pathlib import Path

from pmg_dask.errors import InputError
from pmg_dask.importing.columns import open_table
from pmg_dask.importing.roles import Hints, plain

_COLUMNS = "label", "predicted", "cost"


def read_costs(file: Path) -> dict[tuple[str, str], float]:
    """By true class and predicted class."""
    with ExitStack() as stack:
        table = open_table(file, Hints(), stack, column="cost")
        names = {plain(name): name for name in table.names}
        if not names.keys() >= set(_COLUMNS):
            raise InputError(f"{file} needs the columns label, predicted and cost")
        batches = list(table.batches([names["cost"]], [names["label"], names["predicted"]]))
    costs: dict[tuple[str, str], float] = {}
    for row in (row for batch in batches for row in batch.to_pylist()):
        label, predicted, cost = (row[names[name]] for name in _COLUMNS)
        pair = str(label).strip(), str(predicted).strip()
        if cost is None or costs.setdefault(pair, cost) != cost:
            raise InputError(f"{file} must give one cost for {pair[0]!r} taken for {pair[1]!r}")
    if not costs:
        raise InputError(f"{file} has no rows")
    return costs
