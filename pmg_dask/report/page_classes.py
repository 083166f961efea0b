"""What the report's page knows of each model's classes."""

import base64
from typing import Any

import numpy as np

from pmg_dask.diagnosis.classes import Diagnosis
from pmg_dask.report import class_charts
from pmg_dask.report.diagnosis import contradiction, remarks
from pmg_dask.report.html import columns
from pmg_dask.report.remedies import in_words
from pmg_dask.report.report_data import ReportData
from pmg_dask.report.samples import Samples

_KINDS = "wrong label", "leak", "near-copy", "duplicate", "outlier", "wild"
_ROWS = 12  # of a class
_PICTURES, _PICTURED_VALUES = 6000, 2**30  # in the whole page, and read for them
_LEAST_PICTURES = 10
_SHOWN = ["risk", "accuracy", "estimate", "estimate_low", "estimate_high", "reason"]


def models(report: ReportData, samples: Samples) -> list[dict[str, Any]]:
    """A large study has pictures of each model's weakest classes only."""
    diagnoses = report.view.diagnoses.values()
    runs = [run for each in diagnoses for run in report.layers(each)]
    values = sum(2 * run.width * sum(run.sizes) / len(run.sizes) for run in runs)
    pictured = min(_PICTURES // max(1, len(runs)), int(_PICTURED_VALUES / max(1, values)))
    return [_model(report, each, max(_LEAST_PICTURES, pictured), samples) for each in diagnoses]


def _model(
    report: ReportData, diagnosis: Diagnosis, pictured: int, samples: Samples
) -> dict[str, Any]:
    table = diagnosis.table
    labels = table["label"].astype(str).tolist()
    balance = report.balance(diagnosis)
    rows = diagnosis.rows(_ROWS)
    training = diagnosis.source.axes.get("split", "")
    return {
        "axes": {axis: str(value) for axis, value in diagnosis.axes.items()},
        "classes": {"class": labels} | columns(table[_SHOWN]),
        "rivals": [[[x, round(share, 4)] for x, share in diagnosis.rivals[c]] for c in table.index],
        "rows": [_rows(rows[c], training, samples) for c in table.index],
        "row_counts": table[list(diagnosis.flagged)].sum(axis=1).tolist(),
        "remarks": " ".join([contradiction(diagnosis), *remarks(diagnosis)]).strip(),
        "help": balance if isinstance(balance, str) else in_words(balance),
        "curve": None if isinstance(balance, str) else columns(balance.curve),
        "overlaps": columns(class_charts.overlap_shares(diagnosis)),
        "pictures": [
            [layer, {label: [x.own, _encoded(x.points)] for label, x in by_class.items()}]
            for layer, by_class in report.pictures(diagnosis, labels[:pictured]).items()
        ],
    }


def _encoded(points: np.ndarray) -> str:
    return base64.b64encode(points.tobytes()).decode()


def _rows(rows: list[dict[str, Any]], training: str, samples: Samples) -> list[dict[str, Any]]:
    """The kinds take turns, so that many of one hide no other."""
    by_kind = [[row for row in rows if row["kind"] == kind] for kind in _KINDS]
    turns = sorted((i, kind) for kind, each in enumerate(by_kind) for i in range(len(each)))
    shown = []
    for i, kind in sorted(turns[:_ROWS], key=lambda turn: turn[::-1]):
        row = by_kind[kind][i]
        entry = row | {name: str(row[name]) for name in ("id", "other_id", "seed") if name in row}
        entry["sample"] = samples.position(row["split"], row["row"], row.get("id"))
        if "other_row" in row:
            split = entry["other_split"] = training if row["kind"] == "leak" else row["split"]
            entry["other_sample"] = samples.position(split, row["other_row"], row.get("other_id"))
        shown.append(entry)
    return shown
