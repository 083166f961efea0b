"""The settings of a study: datasets × models × seeds. docs/train.md describes each field."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pmg_dask._base.validation import Names, Section
from pmg_dask.models.options import Penalty
from pmg_dask.runtime.settings import ClusterSettings

Source = Literal["cifar10", "cifar100", "caltech101", "digits", "folder"]
_IMAGE_SIZES = {"cifar10": 32, "cifar100": 32, "caltech101": 224, "digits": 8, "folder": 224}

Absolute = Annotated[str, AfterValidator(lambda path: str(Path(path).expanduser().absolute()))]


class Data(Section):
    source: Source = "folder"
    path: Absolute = Field("data", validate_default=True)
    download: bool = False
    image_size: int | None = Field(None, ge=8, le=1024)
    test_share: float = Field(0.2, gt=0, lt=1)
    classes: Names | None = None
    per_class: int | None = Field(None, ge=2)
    flip: bool = True
    shift: float = Field(0.125, ge=0, le=0.5)

    @property
    def size(self) -> int:
        return self.image_size or _IMAGE_SIZES[self.source]


class Recipe(Section):
    """How a model is trained. `[training]` holds what the models have in common."""

    epochs: int = Field(200, ge=1)
    batch_size: int = Field(128, ge=2)
    learning_rate: float = Field(0.05, gt=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float = Field(5e-4, ge=0)
    warmup: float = Field(0.025, ge=0, lt=1)
    clip_norm: float | None = Field(None, gt=0)
    precision: Literal["mixed", "float16", "float32"] = "mixed"
    deterministic: bool = True
    threads: int = Field(1, ge=1)
    penalty: Penalty | None = None


class Model(Recipe):
    architecture: str
    options: dict[str, Any] = Field(default_factory=dict)
    pretrained: bool = False
    input_size: int | None = Field(None, ge=8, le=1024)


def _seeds(value: Any) -> Any:
    """A lone number is a count."""
    return range(int(value)) if str(value).isdecimal() else value


Seeds = Annotated[
    tuple[Annotated[int, Field(ge=0)], ...],
    BeforeValidator(_seeds),
    AfterValidator(lambda seeds: tuple(dict.fromkeys(seeds))),
    Field(min_length=1),
]


class Study(ClusterSettings):
    seeds: Seeds = (0,)
    training: Recipe = Recipe.parse({})
    datasets: dict[str, Data]
    models: dict[str, Model]
    checkpoints: str | None = None
    checkpoint_seconds: float = Field(60, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _defaults(cls, given: Any) -> Any:
        """A section's name is its source or architecture, and `[training]` fills each model in."""
        shared = given.get("training", {})
        shared = dict(shared) if isinstance(shared, Mapping) else {}

        def filled(key: str, defaults: Any) -> dict[str, Any]:
            sections = given.get(key, {})
            if isinstance(sections, list) and all(isinstance(name, str) for name in sections):
                sections = {name: {} for name in sections}
            if not sections or not isinstance(sections, Mapping):
                raise ValueError(f"give each of the {key} a table of its own, as in [{key}.NAME]")
            return {
                name: defaults(name) | dict(section) if isinstance(section, Mapping) else section
                for name, section in sections.items()
            }

        return given | {
            "datasets": filled("datasets", lambda n: {"source": n} if n in _IMAGE_SIZES else {}),
            "models": filled("models", lambda name: shared | {"architecture": name}),
        }
