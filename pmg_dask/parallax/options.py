"""Frozen, validated settings of a parallax check."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from pmg_dask._base.validation import Section

TIE = 1e-6
"""Scales this close, relative to their size, are equal. Ripser works in float32."""


def _landmarks(value: Any) -> Any:
    if value is None or value == "all":
        return "all"
    if not str(value).isdecimal() or int(value) < 2:
        raise ValueError("must be 'all' or a number of points from 2 up")
    return int(value)


class Options(Section):
    """The settings of a check. Lengths are radii, in the data's units."""

    samples: int = Field(
        default=63,
        ge=1,
        le=65_535,
        description="Evenly spaced queries inside each edge, midpoint first. An edge is dropped "
        "at its first rejection.",
    )
    cutoff: float | None = Field(
        default=None,
        gt=0,
        description="The largest edge radius to test, which must exceed the features' deaths. If "
        "unset, every edge is tested.",
    )
    max_dim: int = Field(
        default=2,
        ge=0,
        le=2,
        description="The highest homology: 0 for clusters, 1 for loops, 2 for cavities, which "
        "take most of Ripser's time.",
    )
    landmarks: Annotated[Literal["all"] | int, BeforeValidator(_landmarks)] = Field(
        default=500, description="The most points to use, chosen farthest first, or `all`."
    )
    path: Literal["inflexible", "diagonal"] = Field(
        default="inflexible",
        description="`inflexible` uses straight edges only. `diagonal` also gives the diagram "
        "with detours.",
    )
    tau: float = Field(
        default=0.1,
        ge=0,
        lt=1,
        description="A bar is a feature if it is longer than this share of half the data's "
        "diameter.",
    )
    directions: int = Field(
        default=16,
        ge=2,
        le=4096,
        description="Random rays from each point for λ_ball, and across each disc of the diagonal "
        "path.",
    )
    disc_step: float | None = Field(
        default=None,
        gt=0,
        description="How finely those discs grow. If unset, by 1/128 of the diameter.",
    )
    random_seed: int = Field(
        default=0, ge=0, description="The seed of the first landmark, and of the rays."
    )
    batch_size: int | None = Field(
        default=None,
        ge=1,
        description="The most points in one call of the model. If unset, up to 8,192 points and "
        "2²⁰ values on a CPU, and 2¹⁹ points and 2²³ values on a GPU.",
    )
    memory_gib: float | None = Field(
        default=None,
        gt=0,
        description="A check that is estimated to need more is refused. If unset, the memory that "
        "is free, within any limit of the container or job.",
    )

    def points(self, rows: int) -> int:
        """How many of so many rows become vertices, at most."""
        return rows if self.landmarks == "all" else min(rows, self.landmarks)
