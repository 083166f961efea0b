"""What a check finds, as numbers and in words."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from pmg_dask.parallax.queries import Survey

if TYPE_CHECKING:
    import pandas as pd

type Diagram = list[np.ndarray]
"""For each dimension from 0 up, (birth, death) radii, longest bar first."""

type Status = Literal["matched", "filled", "born late", "no scale", "undecided"]

KINDS = "cluster gap", "loop", "cavity"
_PLURALS = "cluster gaps", "loops", "cavities"
REASONS: dict[Status, str] = {
    "matched": "it stays open in the model, well after it closes in the data",
    "filled": "it closes in the model about when it does in the data: the model is too loose",
    "born late": "it forms after λ_lo, so the model is too tight",
    "no scale": "λ_lo = 0: the model accepts no shortest edge",
    "undecided": "it outlasts the cutoff: raise the cutoff",
}
COUNTS = {status: f"n_{status.replace(' ', '_')}" for status in REASONS}
_SENTENCES = {
    "matched": "The model keeps the data's {}.",
    "filled": "The model is too loose: it fills the data's {}, and so accepts points unlike any "
    "in the data.",
    "born late": "The model is too tight: it rejects edges between neighbours before the data's "
    "{} can form.",
    "no scale": "The model is too tight: it rejects a shortest edge (λ_lo = 0), so there is no "
    "scale at which to compare the data's {}.",
    "undecided": "The cutoff is too low to judge the data's {}: raise it.",
}
LINEAR = (
    "The model is linear, so its regions are convex and parallax equals Rips: it can keep no "
    "hole. Check inputs or an earlier layer, with the rest of the network as the model."
)
_LISTED = 10


@dataclass(frozen=True)
class Feature:
    """A long bar of the data's Rips diagram."""

    dim: int
    birth: float
    death: float
    status: Status
    parallax_death: float | None = None  # its own death in the model, unless it is born late

    @property
    def matched(self) -> bool:
        return self.status == "matched"

    @property
    def reason(self) -> str:
        return REASONS[self.status]


@dataclass(frozen=True)
class Void:
    """A class born by λ_lo that outlives its Rips death: it surrounds a rejected region."""

    dim: int
    birth: float
    rips_death: float
    parallax_death: float


class Bounds(NamedTuple):
    """The diagonal path's diagram, with ρ_K estimated from below and from above."""

    lower: Diagram
    upper: Diagram


class Seconds(NamedTuple):
    model: float
    ripser: float
    other: float


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """Scales are radii. With a cutoff, an infinite one means only "beyond the cutoff"."""

    lambda_ball: float
    lambda_sup: float
    lambda_lo: float
    lambda_hi: float
    features: list[Feature]
    voids: list[Void]
    rips: Diagram
    parallax: Diagram  # along the inflexible path
    diagonal: Bounds | None
    seconds: Seconds
    survey: Survey

    @property
    def verdict(self) -> str:
        """The status that all the features share, or else "mixed" or "no features"."""
        return overall(feature.status for feature in self.features)

    @property
    def matched(self) -> bool:
        return self.verdict == "matched"

    @property
    def rows(self) -> np.ndarray:
        """The rows that were used: accepted, distinct, and landmarks if there were too many."""
        return np.sort(self.survey.edges.rows)

    @property
    def rejected_rows(self) -> np.ndarray:
        return self.survey.rejected_rows

    @property
    def outlier_rows(self) -> np.ndarray:
        """Rows that lie far apart from the rest, and are too few to be a cluster."""
        return np.sort(self.survey.edges.rows[self.survey.outliers])

    @property
    def covering_radius(self) -> float:
        return self.survey.covering_radius

    @property
    def queries(self) -> int:
        return self.survey.queries

    @property
    def edges(self) -> int:
        return len(self.survey.exits)

    @property
    def edges_kept(self) -> int:
        return int(np.isnan(self.survey.exits).sum())

    @property
    def rejected_fraction(self) -> float:
        return 1 - self.edges_kept / self.edges if self.edges else 0.0

    def leaving(self, limit: int | None = None) -> pd.DataFrame:
        """The pairs of rows whose edge leaves the model, shortest first.

        The model rejects `x[row_a] + fraction * (x[row_b] - x[row_a])`.
        """
        left = np.flatnonzero(~np.isnan(self.survey.exits))
        return self.pairs(
            left[np.argsort(self.survey.edges.graph.squared[left], kind="stable")][:limit]
        )

    def pairs(self, chosen: np.ndarray) -> pd.DataFrame:
        """The same table for any of the survey's edges. One that stays inside has no `fraction`."""
        import pandas as pd

        edges, exits = self.survey.edges, self.survey.exits
        a, b = edges.rows[edges.graph.low[chosen]], edges.rows[edges.graph.high[chosen]]
        steps = self.survey.options.samples + 1
        t = np.rint(exits[chosen].astype(np.float64) * steps) / steps
        return pd.DataFrame(
            {
                "row_a": np.minimum(a, b),
                "row_b": np.maximum(a, b),
                "radius": edges.radii(edges.graph.squared[chosen]),
                "fraction": np.where(a < b, t, 1 - t),
            }
        )

    @property
    def conclusion(self) -> str:
        """The verdict in plain words."""
        if not self.features:
            within = " within the cutoff" if self.survey.options.cutoff else ""
            return f"The data has no clusters or holes{within} for a model to match."
        return " ".join(
            sentence.format(_count(dims))
            for status, sentence in _SENTENCES.items()
            if (dims := [feature.dim for feature in self.features if feature.status == status])
        )

    @property
    def notes(self) -> list[str]:
        """What else a reader needs in order to weigh the verdict."""
        survey, notes = self.survey, []
        if len(self.rejected_rows):
            notes.append(rejection(survey))
        if len(self.outlier_rows):
            notes.append(_outliers(self.outlier_rows.tolist()))
        if self.covering_radius:
            notes.append(
                f"{len(self.rows):,} landmarks stand for the data: every accepted point is within "
                f"{self.covering_radius:.4g} of one (the covering radius)."
            )
        if survey.linear and self.edges_kept == self.edges:
            notes.append(LINEAR)
        elif self.edges_kept == self.edges:
            notes.append(
                "No edge leaves the model, so parallax equals Rips. Any convex region does this, "
                "such as a linear head's on last-layer embeddings."
            )
        if survey.options.cutoff and self.edges < math.comb(len(self.rows), 2):
            notes.append(
                f"Edges were tested up to the cutoff {survey.options.cutoff:g}: ∞ means only "
                "beyond it, and longer edges could still raise λ_hi."
            )
        return notes

    def scalars(self) -> dict[str, float]:
        """The result as one row of a table."""
        statuses = Counter(feature.status for feature in self.features)
        return {
            **{f"lambda_{s}": getattr(self, f"lambda_{s}") for s in ("ball", "sup", "lo", "hi")},
            "n_features": len(self.features),
            **{COUNTS[status]: statuses[status] for status in REASONS},
            "n_voids": len(self.voids),
            "n_points": len(self.rows),
            "n_rejected": len(self.rejected_rows),
            "n_outliers": len(self.outlier_rows),
            "covering_radius": self.covering_radius,
            "n_edges": self.edges,
            "rejected_fraction": self.rejected_fraction,
            "n_queries": self.queries,
        }

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON, in which infinity becomes None."""
        diagrams = {"rips": self.rips, "parallax": self.parallax}
        if self.diagonal:
            diagrams |= {f"diagonal_{k}": v for k, v in self.diagonal._asdict().items()}
        return _finite(
            {"verdict": self.verdict, "conclusion": self.conclusion, "notes": self.notes}
            | self.scalars()
            | {
                "features": [asdict(feature) for feature in self.features],
                "outlier_rows": self.outlier_rows.tolist(),
                "voids": [asdict(void) for void in self.voids],
                "diagrams": {k: [bars.tolist() for bars in v] for k, v in diagrams.items()},
                "settings": self.survey.options.model_dump(),
            }
        )

    def __repr__(self) -> str:
        scales = (
            f"λ_{s} = {scale(getattr(self, f'lambda_{s}'))}" for s in ("ball", "sup", "lo", "hi")
        )
        lines = [self.conclusion, "", f"Radii: {', '.join(scales)}"]
        lines += [
            f"  H{f.dim} {KINDS[f.dim]} ({scale(f.birth)}, {scale(f.death)}): {f.status}"
            for f in self.features[:_LISTED]
        ]
        if len(self.features) > _LISTED:
            lines.append(f"  … and {len(self.features) - _LISTED:,} more")
        lines.append(
            f"{len(self.rows):,} points, {self.edges - self.edges_kept:,} of {self.edges:,} edges "
            f"leave the model, voids witnessed: {len(self.voids):,}, queries: {self.queries:,}"
        )
        return "\n".join([*lines, *self.notes])


def overall(statuses: Iterable[str]) -> str:
    distinct = set(statuses) or {"no features"}
    return distinct.pop() if len(distinct) == 1 else "mixed"


def scale(radius: float) -> str:
    return "∞" if math.isinf(radius) else f"{radius:.4g}"


def rejection(survey: Survey) -> str:
    return (
        f"The model rejects {len(survey.rejected_rows):,} of its {survey.n_samples:,} data points, "
        "which were left out."
    )


def _outliers(rows: list[int]) -> str:
    if len(rows) == 1:
        return f"Row {rows[0]} is an outlier, and is not counted as a cluster."
    more = f" and {len(rows) - _LISTED:,} more" if len(rows) > _LISTED else ""
    listed = ", ".join(map(str, rows[:_LISTED]))
    return f"Rows {listed}{more} are outliers, and are not counted as clusters."


def _count(dims: list[int]) -> str:
    """Such as "loop and 2 cavities"."""
    counts = sorted(Counter(dims).items())
    *first, last = [KINDS[dim] if n == 1 else f"{n:,} {_PLURALS[dim]}" for dim, n in counts]
    return f"{', '.join(first)} and {last}" if first else last


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if value == math.inf else value
