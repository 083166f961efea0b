"""Trained image models by name or from a file, each with its own preprocessing."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import timm
import timm.data
from PIL import Image
from torch import Tensor, nn

from pmg_dask.errors import InputError, PmgError
from pmg_dask.models.networks import Blueprint, check_architecture
from pmg_dask.models.weights import read_checkpoint, state_of

_WEIGHT_FILES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors", ".tar")


@dataclass(frozen=True)
class Pretrained:
    network: nn.Module
    transform: Callable[[Image.Image], Any]
    head_classes: list[str] | None  # the names of its outputs, where known


def load_model(
    name: str | os.PathLike[str], checkpoint: str | os.PathLike[str] | None = None
) -> Pretrained:
    """Load an image model with its preprocessing. Code that comes with a model is never run.

    Parameters
    ----------
    name : str or path
        A timm name, a Hugging Face repository, a folder with either, or weights from ``pmg train``.
    checkpoint : path, optional
        Your own weights. `name` is then the timm architecture that they go into.

    Returns
    -------
    Pretrained
        The ``network``, its ``transform``, and ``head_classes`` if its outputs have names.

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
        with _loading(name):
            pretrained = _by_name(name)
    pretrained.network.eval()
    return pretrained


def load_text_model(name: str) -> tuple[nn.Module, Callable[[list[str]], Any]]:
    """A transformers model, and the function that turns texts into its inputs."""
    import transformers

    with _loading(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if hasattr(config, "vision_config") or not hasattr(config, "vocab_size"):
            raise InputError(
                f"{name} is no model of text alone: give it --images, if it takes those"
            )
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        network, classifies = _with_weights(name, config, "ForSequenceClassification")
    if tokenizer.pad_token is None:  # GPT-2 has none, and the mask hides whichever it is
        tokenizer.pad_token = tokenizer.eos_token
        network.config.pad_token_id = tokenizer.pad_token_id
    if config.is_encoder_decoder and not classifies:
        network = network.get_encoder()
    longest = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", 512))
    options = {"padding": True, "truncation": True, "max_length": longest, "padding_side": "right"}
    return network.float().eval(), partial(tokenizer, return_tensors="pt", **options)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except PmgError:
        raise
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise InputError(
            f"cannot load the model {name!r} ({cause}): check its name on huggingface.co, "
            "run `hf auth login` if it is gated, or give a folder that `hf download` filled"
        ) from error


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
        return _of_timm(timm.create_model(name, pretrained=True), imagenet=True)
    if "model_type" in json.loads(config.read_bytes()):
        return _from_transformers(name)
    network = timm.create_model(f"{'local-dir' if local else 'hf-hub'}:{name}", pretrained=True)
    return _of_timm(network, imagenet=name.startswith("timm/"))


def _of_timm(network: Any, imagenet: bool) -> Pretrained:
    """`imagenet` says that a head of ImageNet's size has ImageNet's classes."""
    names = network.pretrained_cfg.get("label_names")
    if not names and imagenet and (subset := timm.data.infer_imagenet_subset(network)):
        info = timm.data.ImageNetInfo(subset)
        names = [
            f"{wnid}, {info.label_name_to_description(wnid, True)}" for wnid in info.label_names()
        ]
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return Pretrained(network, transform, list(names) if isinstance(names, list) else None)


def _into_timm(name: str, file: Path) -> Pretrained:
    content = read_checkpoint(file, file)
    if "blueprint" in content:
        return _from_study(file)
    check_architecture(name)
    state = state_of(content)
    network: Any = timm.create_model(name)
    heads = network.pretrained_cfg.get("classifier") or ""
    head = state.get(f"{heads if isinstance(heads, str) else heads[0]}.weight")
    network.reset_classifier(0 if head is None else len(head))
    _fill(network, state, file, name)
    return _of_timm(network, imagenet=False)


def _from_study(file: Path) -> Pretrained:
    content = read_checkpoint(file, file)
    if "blueprint" not in content:
        raise InputError(
            f"{file} does not say which network it is for: give --model ARCHITECTURE "
            f"--checkpoint {file}"
        )
    blueprint = Blueprint.parse(content["blueprint"])
    network = blueprint.build()
    _fill(network, state_of(content), file, blueprint.architecture)
    return Pretrained(network, blueprint.transform, list(blueprint.classes))


def _fill(network: nn.Module, state: dict[str, Tensor], file: Path, name: str) -> None:
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        fault = str(error).splitlines()[1].strip()
        fault = fault if len(fault) < 160 else f"{fault[:160]}…"
        raise InputError(f"{file} does not fit {name}: {fault}") from error


def _from_transformers(name: str) -> Pretrained:
    import transformers

    safe: dict[str, Any] = {"trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(name, **safe)
    if not hasattr(config, "vision_config") and not hasattr(config, "num_channels"):
        raise InputError(f"{name} does not take images: give it --texts, if it takes those")
    processor = transformers.AutoImageProcessor.from_pretrained(name, **safe)
    network, classifies = _with_weights(name, config, "ForImageClassification")
    if not classifies:
        network = getattr(network, "vision_model", network)  # the image tower of CLIP and its kin
    return Pretrained(network.float(), partial(_process, processor), None)


def _with_weights(name: str, config: Any, task: str) -> tuple[Any, bool]:
    """A transformers model, and whether it has the head for this task."""
    import transformers

    classifies = any(task in each for each in config.architectures or ())
    kind = getattr(transformers, f"AutoModel{task * classifies}")
    network, report = kind.from_pretrained(
        name, output_loading_info=True, weights_only=True, trust_remote_code=False
    )
    # transformers fills missing weights with random numbers, and only warns.
    for key in report["missing_keys"]:
        if not key.startswith("pooler."):
            raise InputError(f"{name} has no weights for {key}")
        network.pooler = None
    return network, classifies


def _process(processor: Any, image: Image.Image) -> dict[str, Tensor]:
    return {key: value[0] for key, value in processor(image, return_tensors="pt").items()}
