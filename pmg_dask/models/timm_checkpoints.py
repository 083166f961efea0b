"""A user's own weights in a timm architecture, with the settings that were saved beside them."""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch

from pmg_dask.errors import InputError
from pmg_dask.models.networks import check_architecture
from pmg_dask.models.output_classes import MAPPED, NATURAL
from pmg_dask.models.weights import fill, weights_for

_NUMBERS = (list, tuple)
_SETTINGS: dict[str, Any] = {
    "model": str,
    "model_kwargs": dict,
    "gp": str,
    "bn_eps": float,
    "in_chans": int,
    "img_size": int,
    "input_size": _NUMBERS,
    "mean": _NUMBERS,
    "std": _NUMBERS,
    "interpolation": str,
    "crop_pct": (int, float),
    "crop_mode": str,
    "dataset": str,
    "class_map": str,
}
"""The options of timm's training script that matter here. Other scripts use some of the names."""


@dataclass(frozen=True)
class Restored:
    network: Any
    settings: dict[str, Any]  # for timm's `resolve_input_data_config`
    weights: str  # in words


def restore(name: str, content: Mapping[str, Any], file: Path, key: str = "") -> Restored:
    """`key` says where in the checkpoint the weights are, if the user chose."""
    check_architecture(name)
    settings = _settings(content)
    recorded = settings.get("model", "").rpartition("/")[2]
    if recorded in timm.list_models(f"{name}.*", include_tags=True):
        name = recorded  # its tag has the preprocessing
    try:
        options = _options(name, settings)
        with torch.device("meta"):
            one, two = (timm.create_model(name, num_classes=n, **options) for n in (1, 2))
    except (TypeError, ValueError, AssertionError, RuntimeError) as error:
        raise InputError(f"cannot build {name} as {file} records it: {error}") from error
    shapes = {key: weight.shape for key, weight in one.state_dict().items()}
    head = [key for key, weight in two.state_dict().items() if weight.shape != shapes[key]]
    state, source = weights_for([key for key in shapes if key not in head], content, file, key)
    classes = next((len(state[key]) for key in head if key in state), 0)
    network: Any = timm.create_model(name, num_classes=classes, **options)
    fill(network, state, file, name)

    if "class_map" in settings:
        network.class_order = MAPPED
    elif {"arch", "version"} <= content.keys() and "dataset" not in settings:  # timm's own folders
        network.class_order = NATURAL
    built = ", ".join(f"{option}={value}" for option, value in options.items())
    architecture = f"{name} with {built}" if built else name
    return Restored(network, settings, f"{source}; in {architecture}")


def _settings(content: Mapping[str, Any]) -> dict[str, Any]:
    saved = content.get("args")
    given = vars(saved) if isinstance(saved, argparse.Namespace) else saved
    given = dict(given) if isinstance(given, Mapping) else {}
    if isinstance(given.get("input_size"), int):  # as DeiT's script and its heirs save it
        given["img_size"] = given["input_size"]
    return {
        name: given[name]
        for name, kind in _SETTINGS.items()
        if isinstance(given.get(name), kind) and given[name]
    }


def _options(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `create_model`, as timm's training script gives them."""
    channels, *size = settings.get("input_size") or [settings.get("in_chans")]
    options = {
        "in_chans": channels,
        "global_pool": settings.get("gp"),
        "bn_eps": settings.get("bn_eps"),
    }
    if (config := timm.get_pretrained_cfg(name)) and config.fixed_input_size:
        options["img_size"] = tuple(size) or settings.get("img_size")
    for option, value in settings.get("model_kwargs", {}).items():
        # A checkpoint does not get to name other files to load.
        if not option.startswith(("pretrained", "checkpoint", "num_classes")):
            options[option] = value
    return {option: value for option, value in options.items() if value is not None}
