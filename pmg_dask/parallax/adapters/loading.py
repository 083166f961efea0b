"""Models that are named by text, as on a command line."""

import glob
import inspect
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from pydantic import Field

from pmg_dask._base.axes import AXES
from pmg_dask._base.local_modules import file_digest, file_version
from pmg_dask._base.user_code import Reference
from pmg_dask._base.validation import Section
from pmg_dask.errors import PmgError, explain
from pmg_dask.parallax.adapters.dispatch import is_module, is_movable
from pmg_dask.parallax.adapters.estimators import LinearHead
from pmg_dask.parallax.oracle import ModelError

_FACTORY_ARGUMENTS = {*AXES, "label", "weights"}
_PICKLES = ".pkl", ".pickle", ".joblib", ".pt", ".pth"


class Loaded(NamedTuple):
    model: Any
    class_names: Any = None

    def arguments(self, label: str | None, class_names: Any = None) -> dict[str, Any]:
        """What `check` must be told for this model to accept one class."""
        if not is_movable(self.model) and not hasattr(self.model, "classes_"):  # it has no classes
            return {}
        names = class_names if self.class_names is None else self.class_names
        return {"label": label, "class_names": names}


class ModelReference(Section):
    """Where a model comes from. Paths may hold a run's axes and `{label}` in braces."""

    model: str = Field(min_length=1)  # FILE.py:NAME, MODULE:NAME, a linear head or a pickle
    weights: str | None = None  # a file to pass to a factory
    unpickle: bool = False

    def files(self, axes: Mapping[str, str]) -> list[Path]:
        """The files that define the model of one cell: its own, then any weights.

        For a run, whose `axes` have no label, they are the files of all its classes.
        """
        code = Reference.parse(self.model)
        if code and not code.is_file:
            paths = [code.file()]
        else:
            paths = _named(code.home if code else self.model, axes)
        if self.weights:
            paths += _named(self.weights, axes)
        suffix = paths[0].suffix
        if not code and suffix not in (".npz", *_PICKLES):
            raise ModelError(
                f"{paths[0]}: a model is FILE.py:NAME, MODULE:NAME, a linear head's .npz, or with "
                f"--unpickle one of {', '.join(_PICKLES)}"
            )
        if not code and suffix in _PICKLES and not self.unpickle:
            raise ModelError(
                f"{paths[0]} is a pickle, which can run any code: pass --unpickle if you trust it"
            )
        if not code and self.weights:
            raise ModelError("--weights is for a factory, FILE.py:NAME, that takes `weights`")
        return paths

    def digest(self, axes: Mapping[str, str]) -> str:
        """Changes with the files and the local modules that they import, but not their place."""
        code, files = Reference.parse(self.model), self.files(axes)
        if code:
            scripts = [str(file) for file in files if file.suffix == ".py"]
            for home in scripts if code.is_file else [code.home]:
                imported = Reference(home, code.name).local_modules().values()
                files = [*files, *(file for file in imported if file not in files)]
        parts = [code.name if code else "", *map(file_digest, files)]
        return xxhash.xxh3_128_hexdigest(" ".join(parts).encode())

    def absolute(self) -> ModelReference:
        """The same source, from any working directory."""
        code = Reference.parse(self.model)
        is_file = not code or code.is_file
        return ModelReference(
            model=str(Path(self.model).absolute()) if is_file else self.model,
            weights=self.weights and str(Path(self.weights).absolute()),
            unpickle=self.unpickle,
        )

    def load(self, axes: Mapping[str, str]) -> Loaded:
        """Models are kept between calls, so that a run's classes share one."""
        if "label" not in axes and "{label}" in f"{self.model}{self.weights}":
            raise ModelError("the model's path holds {label}: choose a class with --class")
        path, *weights = self.files(axes)
        code = Reference.parse(self.model)
        try:
            if not code:
                return _evaluating(_from_file(*file_version(path)))
            named = Reference(str(path) if code.is_file else code.home, code.name).load()
            given = {**axes, "weights": str(weights[0])} if weights else axes
            return _evaluating(_from_object(named, given, self.digest(axes)))
        except ModelError:
            raise
        except PmgError as error:
            raise ModelError(str(error)) from error
        except Exception as error:
            raise ModelError(f"loading {self.model} raised {explain(error)}") from error


def _evaluating(loaded: Loaded) -> Loaded:
    """Threads share a loaded module, so none of them should have to switch its mode."""
    if is_module(loaded.model) and any(part.training for part in loaded.model.modules()):
        loaded.model.eval()
    return loaded


def _named(pattern: str, axes: Mapping[str, str]) -> list[Path]:
    parts = _filled(pattern, {"label": "\0", **axes}).split("\0")
    paths = sorted(filter(Path.is_file, map(Path, glob.glob("*".join(map(glob.escape, parts))))))
    if not paths:
        raise ModelError(f"{'{label}'.join(parts)}: no such file")
    return paths


def _filled(pattern: str, axes: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] not in axes:
            raise ModelError(f"{pattern}: there is no {match[1]} to put in its braces")
        if re.search(r"[/\\]|^\.\.$", text := axes[match[1]]):
            raise ModelError(f"{pattern}: the {match[1]} {text!r} would lead to another folder")
        return text

    return re.sub(rf"\{{({'|'.join([*AXES, 'label'])})\}}", value, pattern)


def _from_object(named: Any, given: Mapping[str, str], digest: str) -> Loaded:
    """A function that can be called with only a cell's names is a factory. The rest are models."""
    parameters: Mapping[str, inspect.Parameter] = {}
    is_factory = inspect.isfunction(named) or inspect.isclass(named)
    if is_factory:
        parameters = inspect.signature(named).parameters
        is_factory = all(
            name in _FACTORY_ARGUMENTS or p.default is not p.empty or p.kind is p.VAR_KEYWORD
            for name, p in parameters.items()
        )
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    arguments = {k: v for k, v in given.items() if is_factory and (takes_all or k in parameters)}
    if "weights" in given and "weights" not in arguments:
        raise ModelError("--weights is for a factory that takes `weights`")
    return _built(named, tuple(arguments.items()), digest) if is_factory else Loaded(named)


@lru_cache(4)  # more than a GPU worker has threads
def _built(factory: Any, arguments: tuple[tuple[str, str], ...], digest: str) -> Loaded:
    made = factory(**dict(arguments))
    return Loaded(*made) if isinstance(made, tuple) else Loaded(made)


@lru_cache(4)  # more than a GPU worker has threads
def _from_file(path: Path, version: object) -> Loaded:
    if path.suffix == ".npz":
        with np.load(path, allow_pickle=False) as archive:
            wanted = {"head_weight", "head_bias", "class_names"}.intersection(archive)
            arrays = {name: archive[name] for name in wanted}
        weight, bias = arrays.get("head_weight"), arrays.get("head_bias")
        if weight is None or bias is None or weight.shape[:-1] != bias.shape or bias.size < 2:
            raise ModelError(
                f"{path}: a linear head needs head_weight, of shape (classes, features), and "
                "head_bias, of shape (classes,), for 2 classes or more"
            )
        weight = weight.astype(np.result_type(weight, np.float32))
        return Loaded(LinearHead(weight, bias), arrays.get("class_names"))
    if path.suffix in (".pt", ".pth"):
        import torch

        return Loaded(torch.load(path, map_location="cpu", weights_only=False))
    import joblib

    return Loaded(joblib.load(path))
