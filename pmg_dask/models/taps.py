"""Reading one vector per sample off a network's layers, while it runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd

from pmg_dask._base.validation import unknown
from pmg_dask.errors import InputError

PENULTIMATE = "penultimate"
"""The classifier's input, or the output of a network that has no classifier."""

OUTPUT = "output"

Pooling: TypeAlias = str | Callable[[Tensor], Tensor]
POOLINGS = ("mean", "max", "first", "last", "flatten")


class Taps:
    """Hooks on a network, for as long as the `with` block lasts. Gradients pass through."""

    def __init__(
        self,
        network: nn.Module,
        layers: Sequence[str] = (PENULTIMATE,),
        pooling: Pooling = "mean",
        channels: str | None = None,
    ) -> None:
        self._network, self._layers = network, layers
        self._pooling, self._channels = pooling, channels
        self._modules = {name: module for name, module in network.named_modules() if name}
        for layer in layers:
            if layer not in self._modules and layer not in (PENULTIMATE, OUTPUT):
                raise unknown("layer", layer, [PENULTIMATE, OUTPUT, *self._modules])
        if not callable(pooling) and pooling not in POOLINGS:
            raise unknown("pooling", pooling, POOLINGS)
        if channels not in (None, "first", "last"):
            raise unknown("place for channels", str(channels), ["first", "last"])
        self._found: dict[str, Tensor] = {}
        self._mask: Tensor | None = None
        self._last: tuple[nn.Module, Tensor, Tensor] | None = None

    def __enter__(self) -> Self:
        self._hooks = [
            self._modules[layer].register_forward_hook(partial(self._keep, layer))
            for layer in self._layers
            if layer in self._modules
        ]
        self._candidates = {
            module: module.register_forward_hook(self._keep_last)
            for module in _possible_classifiers(self._network)
        }
        return self

    def __exit__(self, *_: object) -> None:
        for hook in [*self._hooks, *self._candidates.values()]:
            hook.remove()

    def __call__(self, inputs: Any) -> tuple[dict[str, Tensor], Tensor | None]:
        """Run a batch. Returns each layer's (samples, features) matrix, and the logits if any."""
        self._found, self._last = {}, None
        if isinstance(inputs, Mapping):
            self._mask = inputs.get("attention_mask")
            returned = self._network(**inputs)
        else:
            returned = self._network(*(inputs if isinstance(inputs, list | tuple) else [inputs]))
        output = _main_tensor(returned, padded=self._mask is not None)
        classifier, features, logits = self._classification(returned, output)
        for module in self._candidates.keys() - {classifier}:
            self._candidates.pop(module).remove()
        for layer in self._layers:
            if layer not in self._modules:
                x, source = (features, classifier) if layer == PENULTIMATE else (output, None)
                self._found[layer] = self._pool(layer, x, source)
            elif layer not in self._found:
                raise InputError(f"the layer {layer!r} is never called: name one of its parts")
        return {layer: self._found[layer] for layer in self._layers}, logits

    def _classification(
        self, returned: Any, output: Tensor
    ) -> tuple[nn.Module | None, Tensor, Tensor | None]:
        """The classifier, its input and the logits.

        timm and transformers say whether there is a classifier. In other networks it is the
        linear layer that runs last, if the output has that layer's shape.
        """
        if self._last is not None:
            module, features, scores = self._last
            if isinstance(returned, Mapping):
                classifies = "logits" in returned
            elif hasattr(self._network, "get_classifier"):
                classifies = not isinstance(module, nn.Identity)
            else:
                classifies = output.ndim == 2 and scores.shape == output.shape
            if classifies:
                return module, features, output if output.ndim == 2 else None
        return None, output, None

    def _keep(self, layer: str, module: nn.Module, _: Any, output: Any) -> None:
        self._found[layer] = self._pool(layer, _main_tensor(output, padded=True), module)

    def _keep_last(self, module: nn.Module, inputs: Any, output: Tensor) -> None:
        self._last = module, inputs[0], output

    def _pool(self, layer: str, x: Tensor, source: nn.Module | None) -> Tensor:
        # The next layer may work in place, so whatever is kept must be a copy.
        x = x.float()
        if callable(self._pooling) and x.ndim > 2:
            x = self._pooling(x)
            if x.ndim != 2:
                raise InputError(f"pooling {layer!r} must give a matrix, not {tuple(x.shape)}")
        if x.ndim <= 2 or self._pooling == "flatten":
            return x.reshape(len(x), -1).clone()
        x = (x if self._channels_are_last(x, source) else x.movedim(1, -1)).flatten(1, -2)
        if self._mask is None or self._mask.shape != x.shape[:2]:
            if self._pooling in ("first", "last"):
                return x[:, 0 if self._pooling == "first" else -1].clone()
            return x.mean(1) if self._pooling == "mean" else x.amax(1)
        real = self._mask.bool()
        if self._pooling == "mean":
            return x.masked_fill(~real[..., None], 0).sum(1) / real.sum(1, keepdim=True)
        if self._pooling == "max":
            return x.masked_fill(~real[..., None], -torch.inf).amax(1)
        position = (real if self._pooling == "first" else real.cumsum(1)).long().argmax(1)
        return x[torch.arange(len(x), device=x.device), position]

    def _channels_are_last(self, x: Tensor, source: nn.Module | None) -> bool:
        if self._channels:
            return self._channels == "last"
        parts = list(source.modules()) if source is not None else []
        if isinstance(source, _ConvNd | _BatchNorm):
            return False
        if x.ndim == 3:  # tokens, unless a stack of 1-D convolutions made them
            convolves = any(isinstance(part, nn.Conv1d) for part in parts)
            return not convolves or any(isinstance(part, nn.Linear) for part in parts)
        swin_like = getattr(self._network, "output_fmt", None) == "NHWC"
        return swin_like or isinstance(source, nn.Linear)


def _possible_classifiers(network: Any) -> list[nn.Module]:
    if hasattr(network, "get_classifier"):  # timm's; a distilled model has two
        named = network.get_classifier()
        return [named[0] if isinstance(named, tuple) else named]
    return [module for module in network.modules() if isinstance(module, nn.Linear)]


def _main_tensor(returned: Any, padded: bool) -> Tensor:
    """The tensor that stands for a module's result. A text model's pooler is seldom trained."""
    while not isinstance(returned, Tensor):
        if isinstance(returned, Mapping) and returned:
            keys = ["logits", "pooler_output", "last_hidden_state"]
            if padded:
                keys.remove("pooler_output")
            returned = returned[next(key for key in [*keys, *returned] if key in returned)]
        elif isinstance(returned, list | tuple) and returned:
            returned = returned[0]
        else:
            raise InputError(f"a layer gave a {type(returned).__name__}, not a tensor")
    return returned
