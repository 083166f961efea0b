"""The settings of a study: datasets × models × seeds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pmg_dask._base.validation import Names, Section
from pmg_dask.models.options import PenaltySettings
from pmg_dask.runtime.settings import ClusterSettings

DatasetKind = Literal["cifar10", "cifar100", "caltech101", "digits", "folder"]
_IMAGE_SIZES = {"cifar10": 32, "cifar100": 32, "caltech101": 224, "digits": 8, "folder": 224}

Absolute = Annotated[str, AfterValidator(lambda path: str(Path(path).expanduser().absolute()))]


class Data(Section):
    """One dataset."""

    source: DatasetKind = Field(
        default="folder",
        description="`cifar10`, `cifar100` or `caltech101` in torchvision's layout; `digits`; or "
        "`folder`. A table with one of these names has that source.",
    )
    path: Absolute = Field(
        default="data",
        validate_default=True,
        description="torchvision's root, or the folder of images.",
    )
    download: bool = Field(
        default=False,
        description="Let torchvision fetch what is missing, once, before any training starts.",
    )
    image_size: int | None = Field(
        default=None,
        ge=8,
        le=1024,
        description="The central square of each image is resized to this. If unset, 32 for CIFAR, "
        "8 for digits, and else 224.",
    )
    test_share: float = Field(
        default=0.2,
        gt=0,
        lt=1,
        description="The share of each class to hold out, where the dataset has no test split. "
        "All seeds get the same split.",
    )
    classes: Names | None = Field(default=None, description="Keep only these classes.")
    per_class: int | None = Field(
        default=None, ge=2, description="Keep only so many training images of each class."
    )
    flip: bool = Field(default=True, description="Mirror training images at random.")
    shift: float = Field(
        default=0.125,
        ge=0,
        le=0.5,
        description="Move training images at random by up to this share of their size, with "
        "reflected edges.",
    )

    @property
    def size(self) -> int:
        return self.image_size or _IMAGE_SIZES[self.source]


def _weights_in_file(value: Any) -> Any:
    """The weights are read at once, so that a change to the file is a change to the study."""
    if not isinstance(value, str):
        return value
    import pandas as pd

    try:
        table = pd.read_csv(Path(value).expanduser(), dtype={"label": str}, keep_default_na=False)
        weights = table["weight"].astype(float).groupby(table["label"], sort=False).mean()
    except (OSError, ValueError, KeyError) as error:
        raise ValueError(f"{value} is no table of `label` and `weight` ({error})") from error
    if "model" in table and table["model"].nunique() > 1:
        raise ValueError(f"{value} has several models' weights: write one's, with --models")
    return weights.to_dict()


ClassWeights = Annotated[
    dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]], BeforeValidator(_weights_in_file)
]


class Hyperparameters(Section):
    """How a model is trained. `[training]` holds what the models have in common."""

    epochs: int = Field(default=200, ge=1, description="Passes over the training images.")
    batch_size: int = Field(
        default=128,
        ge=2,
        description="Images in a step. An epoch leaves out its last, incomplete batch.",
    )
    learning_rate: float = Field(default=0.05, gt=0, description="SGD's highest rate.")
    momentum: float = Field(default=0.9, ge=0, lt=1, description="SGD's momentum.")
    weight_decay: float = Field(default=5e-4, ge=0, description="SGD's weight decay.")
    warmup: float = Field(
        default=0.025,
        ge=0,
        lt=1,
        description="The share of the steps over which the rate rises. A cosine then takes it to "
        "zero.",
    )
    clip_norm: float | None = Field(
        default=None, gt=0, description="The largest norm of the gradient."
    )
    precision: Literal["mixed", "float16", "float32"] = Field(
        default="mixed",
        description="`mixed` is bfloat16 on GPUs that have it, and else float16 with loss "
        "scaling. Or `float16`, or `float32`. CPUs use float32, and so do the stored "
        "embeddings.",
    )
    deterministic: bool = Field(
        default=True,
        description="False allows operations that do not reproduce, and cuDNN's tuning.",
    )
    threads: int = Field(default=1, ge=1, description="CPU threads for one training.")
    class_weights: ClassWeights | None = Field(
        default=None,
        description="Weights in the loss: the file that `pmg balance` wrote, or a table of "
        "classes and their weights. A class that is not in it has weight 1.",
    )
    penalty: PenaltySettings | None = Field(
        default=None, description="A table with the settings of a geometric penalty."
    )


class ModelSettings(Hyperparameters):
    """One model, and how it is trained."""

    architecture: str = Field(description="A timm name. If unset, the table's name.")
    options: dict[str, Any] = Field(
        default_factory=dict,
        description="Keywords for `timm.create_model`, such as `{ depth = 6 }`.",
    )
    pretrained: bool = Field(
        default=False,
        description="Start from timm's weights, with their input size and normalisation.",
    )
    input_size: int | None = Field(
        default=None,
        ge=8,
        le=1024,
        description="Batches are resized to this, bilinearly, on the device. If unset, the "
        "dataset's `image_size`.",
    )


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
    """All that a study file may hold."""

    seeds: Seeds = Field(
        default=(0,), description="The seeds to train from, or their number. If unset, only seed 0."
    )
    training: Hyperparameters = Field(
        default=Hyperparameters.parse({}), description="Settings that every model shares."
    )
    datasets: dict[str, Data] = Field(
        description="A table for each dataset, by its name in the store."
    )
    models: dict[str, ModelSettings] = Field(
        description="A table for each model, by its name in the store."
    )
    checkpoints: str | None = Field(
        default=None,
        description="A path or URL for checkpoints and weights. If unset, a folder beside the "
        "store.",
    )
    checkpoint_seconds: float = Field(
        default=60, ge=0, description="The least time between two checkpoints of a training."
    )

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
