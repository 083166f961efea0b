"""Reading one vector per sample off a network's layers, while it runs."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial

import torch
from torch import Tensor, nn

from pmg_dask.errors import InputError
from pmg_dask.models import libraries, padding
from pmg_dask.models.batches import Inputs, agree, as_matrix, tensors_in
from pmg_dask.models.feature_pooling import Pool, Wishes
from pmg_dask.models.layers import OUTPUT, PENULTIMATE, Layers
from pmg_dask.models.penultimate import Search
from pmg_dask.models.sites import Output, collected
from pmg_dask.models.tracing import Trace, trace

_SAMPLES = 3
"""How many of the first batch the trial passes take."""


class LayerReader:
    """The layers of a network in eval mode, found and checked on its first batch.

    `classes` is the number of classes, if that is known. In later calls, gradients pass through.
    """

    def __init__(
        self,
        network: nn.Module,
        first: Inputs,
        layers: Sequence[str] = (PENULTIMATE,),
        wishes: Wishes = Wishes(),  # noqa: B008
        classes: int | None = None,
    ) -> None:
        self._network = network
        shapes = (" × ".join(map(str, x.shape)) for x in first.tensors.values() if x.ndim)
        self._shapes = list(dict.fromkeys(shapes))
        with torch.no_grad():
            sample, self._trace = _traced(network, first)
            self._dtypes = {x for x in self._trace.dtypes if x.is_floating_point} or {torch.float32}
            eps = max(torch.finfo(dtype).eps for dtype in self._dtypes)
            rounding = max(1e-5, 2 * eps)
            self._tolerance = max(1e-4, 8 * eps)  # for two passes that may sum in other orders

            counts = [classes, *(getattr(m, "num_classes", None) for m in network.modules())]
            widths = {count for count in counts if isinstance(count, int)}
            self._finding = Search(network, sample, self._trace, wishes, widths, rounding).find()
            self._layers = Layers(network, self._trace, sample.size)
            self._output = self._trace.results[""][self._finding.output]
            self._scores = self._output if self._finding.gives_scores else None
            self._chosen = self._layers.chosen(layers, self._scores)
            if PENULTIMATE in self._chosen and self._finding.reading is None:
                raise self._refusal(self._finding.obstacle)

            self._reading = self._finding.reading if PENULTIMATE in self._chosen else None
            self._sites: dict[str, Output] = {}
            self._pools: dict[str, Pool] = {}
            for layer, name in self._chosen.items():
                seen = self._output
                if name not in (PENULTIMATE, OUTPUT):
                    key, seen = self._layers.result(name)
                    self._sites[layer] = Output(self._layers.modules[name], name, key=key)
                self._pools[layer] = wishes.pool(len(seen.shape), seen.channels_last)
            self._widths = self._checked_twice(sample)
        self._side: str | None = None
        self.padding_remark: str | None = None  # None until a batch has had padding

    def __call__(self, inputs: Inputs) -> tuple[dict[str, Tensor], Tensor | None]:
        """Run a batch. Returns each layer's (samples, features) matrix, and the logits if any."""
        if (mask := self._mask(inputs)) is not None and (key := self._trace.mask) is not None:
            if self.padding_remark is None and not mask.all():
                self._side, self.padding_remark = padding.harmless_side(
                    inputs, key, lambda text: self._read(text)[0], self._tolerance
                )
            if self._side:
                inputs = padding.padded(inputs, key, self._side)
        features, output = self._read(inputs)
        return features, as_matrix(output) if self._scores and self._scores.flat else None

    def depth(self, layer: str) -> int:
        return self._layers.order.index(self._chosen[layer])

    def describe(self, layer: str) -> str:
        """The layer, its pooling and its width, in words."""
        output = Output(self._network, "", key=self._finding.output)
        if layer != PENULTIMATE or self._reading is None:
            site, pool = self._sites.get(layer, output), self._pools[layer]
            return f"{site}; {pool}; {self._widths[layer]:,} features"
        sites = " and ".join(map(str, self._reading.sites or [output]))
        width, remark = self._widths[layer], self._reading.remark
        return f"{sites}; {self._reading.pooling}; {width:,} features; {remark}"

    @property
    def receipt(self) -> str:
        precision = " and ".join(sorted(str(x).removeprefix("torch.") for x in self._dtypes))
        weights = sum(weight.numel() for weight in self._network.parameters())
        shapes = ", ".join(self._shapes) or "another kind than tensors"
        lines = [
            f"Model: {type(self._network).__name__} with {weights:,} weights, run in {precision}. "
            f"The first batch has inputs of {shapes}."
        ]
        for layer in self._chosen:
            title = "Embedding" if layer == PENULTIMATE else "Layer"
            lines.append(f"{title}: {self.describe(layer)}.")
        return "\n".join(lines)

    def check_classes(self, classes: int) -> None:
        """Refuse an output that was taken for features, and is as wide as the classes are many."""
        if self._finding.guessed and self._widths.get(PENULTIMATE) == classes:
            hint = "class_names= would confirm it"
            raise self._refusal(f"it seems to end in logits for the {classes} classes ({hint})")

    def _refusal(self, obstacle: str) -> InputError:
        name, choices = type(self._network).__name__, self._layers.choices(self._scores)
        return InputError(f"cannot tell what the head of {name} reads, as {obstacle}: {choices}")

    def _mask(self, inputs: Inputs) -> Tensor | None:
        return None if self._trace.mask is None else inputs.tensors.get(self._trace.mask)

    def _read(self, inputs: Inputs) -> tuple[dict[str, Tensor], Tensor]:
        features: dict[str, Tensor] = {}
        mask = self._mask(inputs)

        def keep(layer: str, x: Tensor) -> None:
            features[layer] = self._pools[layer](x, mask)

        with ExitStack() as stack:
            for layer, site in self._sites.items():
                stack.enter_context(site.watched(partial(keep, layer)))
            at_sites = stack.enter_context(collected(self._reading.sites if self._reading else ()))
            returned = tensors_in(libraries.run(self._network, inputs))
        # In training mode, some networks add the logits of a second head.
        output = returned.get(self._finding.output, next(iter(returned.values())))
        if OUTPUT in self._chosen:
            keep(OUTPUT, output)
        if self._reading and len(at_sites) == len(self._reading.sites):
            features[PENULTIMATE] = self._reading(at_sites, output, mask)
        if missing := [layer for layer in self._chosen if layer not in features]:
            raise InputError(f"the layer {missing[0]!r} runs for some batches only: name another")
        return {layer: features[layer] for layer in self._chosen}, output

    def _checked_twice(self, sample: Inputs) -> dict[str, int]:
        """Each layer's width, if two passes agree."""
        first, second = (self._read(sample.copy())[0] for _ in range(2))
        for layer, x in first.items():
            if not agree(x, second[layer], self._tolerance):
                raise InputError(
                    f"a second pass gives other values for the layer {layer!r}, so the model is "
                    "random even in eval mode: turn off its dropout, noise or masking. Or "
                    f"{self._layers.choices(self._scores)}"
                )
        return {layer: x.shape[1] for layer, x in first.items()}


def _traced(network: nn.Module, first: Inputs) -> tuple[Inputs, Trace]:
    """A few samples and their trace, or the whole batch if the network does not take a part."""
    with suppress(Exception):  # a fault of the network itself comes again with the whole batch
        sample = first.rows(0, _SAMPLES)
        traced = trace(network, sample)
        if any(seen.shape[:1] == (sample.size,) for seen in traced.results[""].values()):
            return sample, traced
    traced = trace(network, first)
    if not traced.results[""]:
        raise InputError(f"{type(network).__name__} returns no tensor of real numbers")
    return first, traced
