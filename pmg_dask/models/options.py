"""The settings of the geometric penalty. Reading them needs no torch."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pmg_dask._base.validation import Section
from pmg_dask.measures.settings import Settings, quadric_unknowns


class PenaltySettings(Section):
    """What the penalty measures, and how hard it pushes."""

    measure: Literal["tle", "mle", "curvature", "paper_curvature"] = Field(
        default="tle", description="`tle`, `mle`, `curvature` or `paper_curvature`."
    )
    weight: float = Field(
        default=0.0,
        description="The weight of the classes' mean. A negative weight raises the measure.",
    )
    spread: float = Field(
        default=0.0,
        ge=0,
        description="The weight of their standard deviation. At least one of the two weights must "
        "be set.",
    )
    memory: int = Field(
        default=100,
        ge=4,
        le=10_000,
        description="Embeddings kept per class. Keep it below the class's size, or an image meets "
        "its own earlier embedding.",
    )
    k: int | None = Field(
        default=None,
        ge=2,
        le=256,
        description="Neighbours. If unset, 20 for dimension and 32 for curvature.",
    )
    tangent_dim: int = Field(
        default=5,
        ge=1,
        le=20,
        description="The tangent axes of the quadric fits. A neighbourhood of lower rank counts "
        "as flat.",
    )
    clip: float = Field(
        default=3.0,
        ge=0,
        description="For the curvatures, in training mode: the longest gradient of a point, over "
        "the batch's geometric mean. 0 turns that off.",
    )

    @property
    def bends(self) -> bool:
        return "curvature" in self.measure

    @property
    def neighbours(self) -> int:
        return self.k or Settings.model_fields["curvature_k" if self.bends else "k"].default

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not self.weight and not self.spread:
            raise ValueError("a penalty needs a weight, a spread or both")
        if self.memory <= self.neighbours:
            raise ValueError(f"memory must be more than the {self.neighbours} neighbours")
        unknowns = quadric_unknowns(self.tangent_dim)
        if self.bends and self.neighbours <= unknowns:
            raise ValueError(f"raise k to at least {unknowns + 1}, or lower tangent_dim")
        return self
