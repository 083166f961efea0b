"""Trained image models by name or from a file, each with its own preprocessing."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import timm.data
from PIL import Image, ImageOps
from torch import Tensor, nn

from pmg_dask.errors import InputError
from pmg_dask.models import hub
from pmg_dask.models.libraries import has_towers
from pmg_dask.models.networks import Blueprint, check_architecture
from pmg_dask.models.timm_checkpoints import restore
from pmg_dask.models.weights import file_and_key, fill, read_checkpoint

_WEIGHT_FILES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors", ".tar")
_CLASSIFIER = "ForImageClassification"


@dataclass(frozen=True)
class Pretrained:
    network: nn.Module
    transform: Callable[[Any], Any]  # gives the network's input for an image, or for some texts
    head_classes: list[str] | None  # the names of its outputs, where known
    weights: str  # where they came from, in words
    preprocessing: str  # what `transform` does, in words


def load_model(
    name: str | os.PathLike[str], checkpoint: str | os.PathLike[str] | None = None
) -> Pretrained:
    """Load an image model with its preprocessing. Code that comes with a model is never run.

    Parameters
    ----------
    name : str or path
        A timm name, a Hugging Face repository, a folder with either, or weights from ``pmg train``.
    checkpoint : path, optional
        Your own weights. `name` is then the timm architecture that they go into. If the file
        holds several networks, ``"FILE:KEY"`` chooses one.

    Returns
    -------
    Pretrained
        The ``network``, its ``transform``, and ``head_classes`` if its outputs have names.
        ``weights`` and ``preprocessing`` say in words what was loaded.

    Examples
    --------
    >>> import timm, torch
    >>> from pmg_dask.models import load_model
    >>> torch.save(timm.create_model("resnet10t", num_classes=3).state_dict(), "best.pt")
    >>> load_model("resnet10t", "best.pt").network.num_classes
    3
    """
    name = os.fspath(name).removeprefix("hf-hub:").removeprefix("hf_hub:")
    if checkpoint:
        pretrained = _into_timm(name.removeprefix("timm/"), Path(checkpoint))
    elif Path(name).is_file() or name.lower().endswith(_WEIGHT_FILES):
        pretrained = _from_study(Path(name))
    else:
        with hub.loading(name):
            pretrained = _by_name(name)
    pretrained.network.eval()
    return pretrained


def _by_name(name: str) -> Pretrained:
    if local := (Path(name) / "config.json").is_file():
        config = Path(name) / "config.json"
    elif Path(name).is_dir() and not timm.is_model(name):
        raise InputError(f"{name} has no config.json: give a folder that save_pretrained wrote")
    elif "/" in name:
        from huggingface_hub import hf_hub_download

        config = Path(hf_hub_download(name, "config.json"))
    else:
        check_architecture(name)
        network: Any = timm.create_model(name, pretrained=True)
        return _of_timm(network, network.pretrained_cfg.get("hf_hub_id") or name, imagenet=True)
    if "model_type" in json.loads(config.read_bytes()):
        return _from_transformers(name)
    network = timm.create_model(f"{'local-dir' if local else 'hf-hub'}:{name}", pretrained=True)
    return _of_timm(network, name, imagenet=name.startswith("timm/"))


def _of_timm(
    network: Any, weights: str, imagenet: bool, settings: dict[str, Any] | None = None
) -> Pretrained:
    """`imagenet` says that a head of ImageNet's size has ImageNet's classes."""
    names = network.pretrained_cfg.get("label_names")
    if not names and imagenet and (subset := timm.data.infer_imagenet_subset(network)):
        info = timm.data.ImageNetInfo(subset)
        names = [
            f"{wnid}, {info.label_name_to_description(wnid, True)}" for wnid in info.label_names()
        ]
    try:
        config = timm.data.resolve_input_data_config(network, settings)
    except ValueError as error:
        raise InputError(f"the recorded settings do not fit the model: {error}") from error
    channels, height, width = config["input_size"]
    transform = timm.data.create_transform(**config)
    if channels == 1:
        transform.transforms.insert(0, ImageOps.grayscale)
    elif channels != 3:
        raise InputError(f"the model takes {channels} channels, and images have 1 or 3")
    preprocessing = (
        f"{height} × {width} pixels, {config['interpolation']}, {config['crop_mode']} crop of "
        f"{config['crop_pct']:.1%}, {_scaling(config['mean'], config['std'])}"
    )
    names = list(names) if isinstance(names, list) else None
    return Pretrained(network, transform, names, weights, preprocessing)


def _scaling(mean: Any, std: Any) -> str:
    mean, std = (" ".join(f"{x:.3g}" for x in np.ravel(values)) for values in (mean, std))
    return f"mean {mean}, std {std}"


def _into_timm(name: str, checkpoint: Path) -> Pretrained:
    file, key = file_and_key(checkpoint)
    content = read_checkpoint(file, file)
    if "blueprint" in content:
        return _from_study(file)
    restored = restore(name, content, file, key)
    return _of_timm(restored.network, restored.weights, False, restored.settings)


def _from_study(file: Path) -> Pretrained:
    content = read_checkpoint(file, file)
    if "blueprint" not in content:
        raise InputError(
            f"{file} does not say which network it is for: give --model ARCHITECTURE "
            f"--checkpoint {file}"
        )
    blueprint = Blueprint.parse(content["blueprint"])
    network = blueprint.build()
    fill(network, content["model"], file, blueprint.architecture)
    size = blueprint.input_size
    preprocessing = f"{size} × {size} pixels, {_scaling(blueprint.mean, blueprint.std)}"
    weights = f"{file}; in {blueprint.architecture}"
    return Pretrained(network, blueprint.transform, list(blueprint.classes), weights, preprocessing)


def _from_transformers(name: str) -> Pretrained:
    import transformers

    safe: dict[str, Any] = {"trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(name, **safe)
    if not hasattr(config, "vision_config") and not hasattr(config, "num_channels"):
        raise InputError(f"{name} does not take images: give it --texts, if it takes those")
    processor = transformers.AutoImageProcessor.from_pretrained(name, **safe)
    network = hub.with_weights(name, config, _CLASSIFIER)
    needs_text = hasattr(config, "text_config") and not hub.has_head(config, _CLASSIFIER)
    if needs_text and not has_towers(network):
        network = getattr(network, "vision_model", network)
    words = [type(processor).__name__]
    for step, size in ("resize", "size"), ("center_crop", "crop_size"):
        if getattr(processor, f"do_{step}", False) and getattr(processor, size, None):
            lengths = dict(getattr(processor, size)).items()
            words.append(f"{step} to {' '.join(f'{k}={x}' for k, x in lengths if x)}")
    if getattr(processor, "do_normalize", False):
        words.append(_scaling(processor.image_mean, processor.image_std))
    transform = partial(_process, processor)
    return Pretrained(network, transform, None, name, ", ".join(words))


def _process(processor: Any, image: Image.Image) -> dict[str, Tensor]:
    return {key: value[0] for key, value in processor(image, return_tensors="pt").items()}
