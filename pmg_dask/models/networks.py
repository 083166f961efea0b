"""The networks that a study trains, and the images that they take."""

from functools import lru_cache
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torch.nn import functional

from pmg_dask._base.validation import Section, unknown
from pmg_dask.errors import InputError

SMALL_IMAGE = 64
"""Up to this size, a ResNet keeps the full resolution in its stem."""

_VGG_IMAGE = 224


def check_architecture(name: str) -> None:
    if not timm.is_model(name):
        raise unknown("timm model", name, timm.list_models())


def square(image: Image.Image, size: int) -> np.ndarray:
    """The central square of an image, as (size, size, 3) bytes."""
    if image.size != (size, size):
        image = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)
    return np.array(image)


class Blueprint(Section):
    """All that it takes to build a study's network again. It is saved with the weights."""

    architecture: str
    options: dict[str, Any]
    pretrained: bool  # then the architecture stays as its weights expect it
    classes: tuple[str, ...]
    image_size: int
    input_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def build(self, download: bool = False) -> nn.Module:
        options: dict[str, Any] = {"num_classes": len(self.classes)} | self.options
        config = timm.get_pretrained_cfg(self.architecture)
        if config and config.fixed_input_size:
            options["img_size"] = self.input_size
        try:
            network: Any = timm.create_model(self.architecture, download, **options)
        except (TypeError, ValueError, AssertionError, RuntimeError, OSError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"cannot build {self.architecture}: {cause}") from error
        if not self.pretrained:
            _adapt(network, self.input_size)
        return network

    def prepare(self, images: Tensor) -> Tensor:
        """From (n, size, size, 3) bytes to the network's input, in channels-last layout."""
        mean, std = _constants(self.mean, self.std, images.device)
        x = ((images - mean) / std).permute(0, 3, 1, 2)
        if self.input_size != self.image_size:
            shrinks = self.input_size < self.image_size
            x = functional.interpolate(x, self.input_size, mode="bilinear", antialias=shrinks)
        return x

    def transform(self, image: Image.Image) -> Tensor:
        return self.prepare(torch.from_numpy(square(image, self.image_size))[None])[0]


@lru_cache(8)
def _constants(mean: tuple[float, ...], std: tuple[float, ...], device: torch.device) -> Tensor:
    """Kept on the device, since copying them there would make every step wait."""
    return 255 * torch.tensor([mean, std], device=device)


def _adapt(network: Any, size: int) -> None:
    """Fit an ImageNet architecture to smaller images, in the usual ways."""
    family = type(network)
    if issubclass(family, timm.models.ResNet) and size <= SMALL_IMAGE:
        network.conv1 = nn.Conv2d(3, network.bn1.num_features, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(network.conv1.weight, mode="fan_out", nonlinearity="relu")
        network.maxpool = nn.Identity()
    elif issubclass(family, timm.models.VGG) and size < _VGG_IMAGE:
        # Its two layers of 4,096 units expect a 7 × 7 map.
        network.pre_logits = nn.Identity()
        network.head.fc = nn.Linear(network.num_features, network.num_classes)
