"""Reading results of format 2. One step, `overlap`, gave all the diagnosis, and its tables as JSON.

Formats 1 and 2 also kept the reasons for missing values only as a sentence.
"""

import json
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

import xarray as xr

from pmg_dask._base.cell_tables import table_names, with_tables
from pmg_dask._base.grid import cell_table
from pmg_dask.diagnosis.confusion_matrix import CONFUSIONS
from pmg_dask.diagnosis.flagged_rows import ROWS
from pmg_dask.diagnosis.risk import RIVALS
from pmg_dask.measures.outcome import Outcome
from pmg_dask.plan.records import Record
from pmg_dask.results.entries import REASONS, Entries

_JSON = "rivals", "confusions", "rows_to_check"
_SCREENED = {"duplicate_rows": "duplicate", "wild_rows": "wild"}

# What each of today's steps takes from `overlap`: values, and then the entries of a table.
_SHARES = {
    "purity": (["purity", "purity_se", "n_asked"], ""),
    "risk": (["risk", "risk_even_rows", "risk_odd_rows"], RIVALS.name),
    "clusters": (["clusters"], ""),
    "confusion_matrix": ([], CONFUSIONS.name),
    "label_errors": ([], ROWS.name),  # those of every kind
    "answers": ([], ""),
    "noise_matrix": ([], ""),
    "duplicates": ([], ""),
    "outliers": ([], ""),
}


def upgrade_plan(content: dict[str, Any]) -> dict[str, Any]:
    """The content of pmg.json, as `saved_plan` reads it."""
    reads: dict[str, tuple[str, ...]] = {"logits": ()}
    if not (key := content["steps"].get("overlap")):
        return content | {"reads": reads}
    steps = content["steps"] | {name: f"{key} as {name}" for name in _SHARES}
    reads |= dict.fromkeys(_SHARES, ("KNN", "KNN_IN_TRAINING"))
    return content | {"steps": steps, "reads": reads, "arrays": _JSON}


def shares_of(step_key: str, step_keys: Container[str]) -> list[str]:
    """The wanted steps whose records are within those saved under this key."""
    return [name for name in _SHARES if f"{step_key} as {name}" in step_keys]


def upgrade_record(record: Record, steps: Sequence[str]) -> list[Record]:
    (outcome,) = record.draws
    tables, records = _entries(outcome.data), []
    for step in steps:
        names, table = _SHARES[step]
        values = {name: outcome.values[name] for name in names if name in outcome.values}
        share = Outcome(values, outcome.reasons, {table: tables[table]} if table else {})
        draws = [outcome if outcome.status == "failed" else share]
        records.append(Record(record.input_key, f"{record.step_key} as {step}", draws))
    return records


def up_to_date(dataset: xr.Dataset) -> xr.Dataset:
    """Give its tables to a Dataset of format 1 or 2, which a user may have saved anywhere."""
    if table_names(dataset) or "reason" not in dataset or "measures" not in dataset.attrs:
        return dataset
    cells = cell_table(dataset, [*_JSON, *_SCREENED, "reason"])
    kept = [REASONS, *([ROWS] if "wild_rows" in cells else [])]
    kept += [RIVALS, CONFUSIONS] if "rivals" in cells else []
    tables = {table.name: Entries(table) for table in kept}
    names = "|".join(map(re.escape, dataset.attrs["measures"].split()))
    for i, cell in enumerate(cells.fillna("").to_dict("records")):
        entries = _entries(cell)
        entries[ROWS.name] = entries[ROWS.name] or [
            (int(row), kind)
            for name, kind in _SCREENED.items()
            for row in cell.get(name, "").split()
        ]
        # Such as "tle, mle: needs 21 distinct points, and has 20; cdnv: ...".
        parts = re.split(rf"(?:^|; )((?:{names})(?:, (?:{names}))*): ", cell.get("reason", ""))
        pairs = zip(parts[1::2], parts[2::2], strict=True)
        entries[REASONS.name] = [(name, why) for some, why in pairs for name in some.split(", ")]
        for name, table in tables.items():
            table.add(i, entries[name])
    places = cells[list(dataset["n_samples"].dims)]
    frames = {name: table.frame(places) for name, table in tables.items()}
    return with_tables(dataset.drop_vars(_JSON, errors="ignore"), frames)


def _entries(texts: Mapping[str, str]) -> dict[str, list[tuple[Any, ...]]]:
    rivals, confusions, rows = (json.loads(texts.get(name) or "{}") for name in _JSON)
    return {
        RIVALS.name: [(name, *[*numbers, float("nan")][:2]) for name, numbers in rivals.items()],
        CONFUSIONS.name: list(confusions.items()),
        ROWS.name: [tuple(map(row.get, ROWS.columns)) for row in rows],
    }
