"""Finding what a network's head reads, and checking it.

The head is the last multiplication by weights on the way to the output. To check an embedding,
the samples are run again with each one's embedding put in its neighbour's place. If the logits
move along with them, they follow from the embedding alone.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import torch
from torch import Tensor, nn
from torch.nn import functional

from pmg_dask.models import libraries
from pmg_dask.models.batches import Inputs, Key, agree, as_matrix, is_flat, largest, tensors_in
from pmg_dask.models.conditions import same_random_numbers
from pmg_dask.models.feature_pooling import Pool, Wishes
from pmg_dask.models.libraries import LOGITS, TOKENS
from pmg_dask.models.sites import Input, Output, PreLogits, Site, collected
from pmg_dask.models.tracing import Product, Trace

_REPRODUCES = "the head reproduces the logits from it"
_FROM_PARTS = "the heads reproduce the logits from its parts"


@dataclass(frozen=True)
class Reading:
    """How the embedding is made from the tensors at some sites. With none, it is the output."""

    sites: tuple[Site, ...] = ()
    pool: Pool = Pool()  # noqa: RUF009
    chosen_token: bool = False  # the head scores every token, and the model keeps one's scores
    averaged: bool = False  # several sites are averaged, and not put side by side
    remark: str = "the model has no classifier"

    def __call__(
        self, at_sites: Mapping[Site, Tensor], output: Tensor, mask: Tensor | None
    ) -> Tensor:
        if self.chosen_token:
            head, x = self.sites[0].module, at_sites[self.sites[0]]
            scores = functional.linear(x, head.weight, head.bias)
            distance = (scores - output[:, None]).abs().amax(2)
            if mask is not None and mask.shape == distance.shape:
                distance = distance.masked_fill(mask == 0, torch.inf)
            # In half precision, several tokens may have the same scores.
            return Pool("last")(x, distance == distance.amin(1, keepdim=True))
        parts = [self.pool(x, mask) for x in [at_sites[site] for site in self.sites] or [output]]
        if len(parts) == 1:
            return parts[0]
        return torch.stack(parts).mean(0) if self.averaged else torch.cat(parts, 1)

    @property
    def pooling(self) -> str:
        if len(self.sites) > 1:
            return "averaged" if self.averaged else "side by side"
        return "at the token that the head reads" if self.chosen_token else str(self.pool)


@dataclass(frozen=True)
class Finding:
    """What a network's output is, and how to read its embedding."""

    output: Key
    gives_scores: bool
    reading: Reading | None
    obstacle: str = ""  # why there is no reading
    guessed: bool = False  # only the network's shape says that its output is no scores


class Search:
    """`widths` are the numbers of outputs that would speak for a classifier."""

    def __init__(
        self,
        network: nn.Module,
        sample: Inputs,
        trace: Trace,
        wishes: Wishes,
        widths: Collection[int],
        rounding: float,
    ) -> None:
        self._network, self._sample, self._trace, self._wishes = network, sample, trace, wishes
        self._widths, self._rounding = widths, rounding
        self._mask = sample.tensors[trace.mask] if trace.mask is not None else None
        self._results = trace.results[""]
        self._key = self._output_key()
        self._output = self._results[self._key]
        self._products = _from_shared_input(
            self._output.origin.products if self._output.origin else ()
        )
        self._sites = [site for site in map(trace.site_of, self._products) if site]

    def find(self) -> Finding:
        if named := self._named_by_library():
            return named
        if not self._products:
            return self._without_products()
        owners = self._owners()
        model = next((name for name, each in owners.items() if libraries.is_timm(each)), None)
        if model is not None and (by_timm := self._by_timm(PreLogits(owners[model], model))):
            return by_timm
        results = [self._trace.results.get(name, {}) for name in owners]
        has_logits = any("logits" in str(key) for keys in results for key in keys)
        if not has_logits and any(map(libraries.is_bare_transformer, owners.values())):
            return self._headless()
        return self._by_shape(has_logits or self._has_class_width(self._key))

    def _output_key(self) -> Key:
        """The logits, if the result has several tensors."""
        if LOGITS in self._results:
            return LOGITS
        if key := libraries.features_key(self._network, self._results, self._sample):
            return key
        keys = [key for key, seen in self._results.items() if seen.shape] or [*self._results]
        return min(keys, key=lambda k: (not self._has_class_width(k), self._results[k].read_again))

    def _has_class_width(self, key: Key) -> bool:
        seen = self._results[key]
        return seen.flat and max(seen.shape[1:], default=1) in self._widths

    def _owners(self) -> dict[str, nn.Module]:
        """The modules that hold the whole head, from the outermost in."""
        return {
            name: module
            for name, module in self._network.named_modules()
            if not name or (self._sites and all(_is_within(site, name) for site in self._sites))
        }

    def _headless(self, guessed: bool = False) -> Finding:
        pool = self._wishes.pool(len(self._output.shape), self._output.channels_last)
        return Finding(self._key, False, Reading(pool=pool), guessed=guessed)

    def _named_by_library(self) -> Finding | None:
        """For a result with named features. A head for another task than ours is passed over."""
        if self._key == LOGITS and self._output.flat:
            return None
        is_own = libraries.is_defined_in("transformers", self._network)
        body = getattr(self._network, "base_model", None) if is_own else None
        for name, module in self._network.named_modules():
            if name and module is not body:
                continue
            results = self._trace.results.get(name, {})
            if key := libraries.features_key(module, results, self._sample):
                seen = results[key]
                are_tokens = key == TOKENS and len(seen.shape) == 3
                how = "first" if are_tokens and libraries.has_class_token(module) else "mean"
                pool = self._wishes.pool(len(seen.shape), seen.channels_last, how)
                return Finding(self._key, False, Reading((Output(module, name, key=key),), pool))
        return None

    def _without_products(self) -> Finding:
        is_hidden = any(isinstance(m, torch.jit.ScriptModule) for m in self._network.modules())
        if is_hidden or (self._output.origin is None and [*self._network.parameters()]):
            obstacle = "its last layers cannot be watched (if it is traced, pass the original)"
            return Finding(self._key, self._has_class_width(self._key), None, obstacle)
        return self._headless()

    def _by_timm(self, pre_logits: PreLogits) -> Finding | None:
        """timm's own answer, read where the head takes it in, so that it can be checked."""
        inputs = [
            Input(module, name)
            for name, module in pre_logits.module.named_modules(prefix=pre_logits.name)
            if name != pre_logits.name and any(_is_within(site, name) for site in self._sites)
        ]
        try:
            at_sites, output = self._pass([pre_logits, *self._sites, *inputs])
        except TypeError:  # a head that the user put in knows no `pre_logits`
            return None
        if (answer := at_sites.get(pre_logits)) is None:
            return None
        is_own = libraries.is_defined_in("timm", pre_logits.module)
        if not libraries.has_timm_classifier(pre_logits.module):
            return self._headless() if is_own or agree(answer, output, self._rounding) else None
        readings = [Reading((site,)) for site in [*self._sites, *inputs] if site in at_sites]
        if len(self._sites) > 1:
            readings.append(Reading(tuple(self._sites)))
            if len({at_sites[site].shape for site in self._sites}) == 1:
                readings.append(Reading(tuple(self._sites), averaged=True))
        for reading in readings if is_flat(answer) else ():
            is_timms = agree(reading(at_sites, output, None), answer, self._rounding)
            values = {site: at_sites[site] for site in reading.sites}
            if is_timms and self._reproduces(values, output):
                check = _FROM_PARTS if reading.averaged else _REPRODUCES
                remark = f"it is timm's pre_logits, and {check}"
                return Finding(self._key, True, replace(reading, remark=remark))
        if not is_own:
            return None
        channels_last = answer.ndim == 3 or self._products[-1].channels_last
        pool = self._wishes.pool(answer.ndim, channels_last)
        remark = "the logits depend on more than this"
        return Finding(self._key, True, Reading((pre_logits,), pool, remark=remark))

    def _by_shape(self, is_expected: bool) -> Finding:
        """For a network whose library does not say. `is_expected`: there are signs of a head."""
        assert self._output.origin is not None
        if self._output.origin.activated and not is_expected:
            return self._headless(guessed=True)
        has_one_input = len({product.reads for product in self._products}) == 1
        if len(self._sites) == len(self._products) and (is_expected or has_one_input):
            at_sites, output = self._pass(self._sites)
            if self._products[0].source and at_sites[self._sites[0]].shape == output.shape:
                obstacle = "its last layer may only recalibrate the logits of the one before"
                return Finding(self._key, True, None, obstacle)
            for reading, values in self._candidates(at_sites, output):
                if self._reproduces(values, output):
                    return Finding(self._key, True, reading)
        if not is_expected and not self._products[-1].flat:
            return self._headless(guessed=True)
        obstacle = "its logits do not follow from one vector for each sample"
        return Finding(self._key, True, None, obstacle)

    def _candidates(
        self, at_sites: dict[Site, Tensor], output: Tensor
    ) -> Iterator[tuple[Reading, dict[Site, Tensor]]]:
        """Possible embeddings, each with what it would put at the sites."""
        first = self._sites[0]
        scores_tokens = isinstance(first.module, nn.Linear) and at_sites[first].ndim == 3
        if all(map(is_flat, at_sites.values())) and (len(at_sites) > 1 or not scores_tokens):
            distinct: list[Site] = []
            for site, x in at_sites.items():
                if not any(agree(x, at_sites[other], 0) for other in distinct):
                    distinct.append(site)
            yield Reading(tuple(distinct), remark=_REPRODUCES), at_sites
            return
        if len(at_sites) > 1:
            return
        ((site, x),) = at_sites.items()
        channels_last = self._products[-1].channels_last
        if self._output.flat:
            pools = [Pool(how, channels_last) for how in ("mean", "first", "last")]
            readings = [Reading((site,), pool, remark=_REPRODUCES) for pool in pools]
            if scores_tokens and output.shape[1:] == (site.module.out_features,):
                chosen = Reading((site,), chosen_token=True, remark=_REPRODUCES)
                scores = site.module(chosen(at_sites, output, self._mask).to(x.dtype))
                if agree(scores, output, self._rounding):  # not so if a softmax came between
                    readings.insert(0, chosen)
            for reading in readings:
                rows = reading(at_sites, output, self._mask)
                shape = [len(x), *[1] * (x.ndim - 1)]
                shape[-1 if channels_last else 1] = -1
                yield reading, {site: rows.reshape(shape)}
        if self._wishes.pooling or not self._output.flat:
            pool = self._wishes.pool(x.ndim, channels_last)
            yield Reading((site,), pool, remark=f"{_REPRODUCES} before pooling"), at_sites

    def _pass(self, sites: Collection[Site]) -> tuple[dict[Site, Tensor], Tensor]:
        """Every such pass has the same random numbers, so that they do not blur a comparison."""
        device = next(self._network.parameters(), torch.empty(0)).device
        with same_random_numbers(device), collected(sites) as at_sites:
            returned = libraries.run(self._network, self._sample.copy())
        return at_sites, tensors_in(returned)[self._key]

    def _reproduces(self, values: Mapping[Site, Tensor], output: Tensor) -> bool:
        with ExitStack() as stack:
            for site, x in values.items():
                put = partial(_put, x.roll(1, 0), site.earlier, count(), stack)
                stack.enter_context(site.watched(put))
            try:
                moved = as_matrix(self._pass([])[1]).clone()
            except RuntimeError:  # a tensor that cannot be written to
                return False
        output = as_matrix(output)
        expected = output.roll(1, 0)
        # An untrained network gives every sample almost the same logits.
        allowed = self._rounding * largest(output) + 1e-3 * largest(output - expected)
        return largest(moved - expected) <= allowed


def _from_shared_input(products: Sequence[Product]) -> list[Product]:
    """An adapter beside the head, such as LoRA, reads the head's input in its first step."""
    inputs = {product.reads for product in products}
    return [p.source if p.source and p.source.reads in inputs else p for p in products]


def _is_within(site: Site, name: str) -> bool:
    return f"{site.name}.".startswith(f"{name}.")


def _put(value: Tensor, when: int, times: Iterator[int], undo: ExitStack, x: Tensor) -> None:
    """In place, so that everything that reads the tensor from now on reads the value."""
    if next(times) == when:
        before = x.clone()
        x.copy_(value)
        undo.callback(x.copy_, before)
