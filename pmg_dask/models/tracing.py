"""One watched pass of a network: which weights made each tensor, and where its channels are."""

import inspect
import re
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from pmg_dask.models import libraries
from pmg_dask.models.batches import Inputs, Key, is_flat, tensors_in
from pmg_dask.models.sites import Operand, operands_of, operation_name

_MASK = ("attention_mask",)
_PRODUCTS = re.compile(
    r"linear.*|conv(\dd.*|_transpose.*|olution)|r?matmul|(add|b|badd)?b?mm|mv"
    r"|einsum|tensordot|cdist|cosine_similarity"
)
_ACTIVATIONS = re.compile("elu|silu|mish|swish|tanh|norm|max_pool|lstm|gru|rnn|attention|embedding")


@dataclass(frozen=True)
class Product:
    """One multiplication by weights, as a linear layer or a convolution makes."""

    order: int
    site: Operand | None  # its input, if that has a row for each sample
    flat: bool  # whether it gave one vector for each sample
    channels_last: bool
    reads: int = 0  # the order of the first product that had the same input
    source: Product | None = None  # the flat one that made its input, with no activation between


@dataclass(frozen=True)
class Origin:
    """Where a tensor comes from."""

    products: tuple[Product, ...] = ()  # the last on its way; several if their results were joined
    activated: bool = False  # whether an activation or a normalisation came after those
    channels: int | None = None  # the axis that they wrote

    @property
    def order(self) -> int:
        return self.products[-1].order if self.products else -1

    @property
    def plain(self) -> Product | None:
        """The product, if there is one alone, which is flat and has had no activation."""
        is_plain = len(self.products) == 1 and self.products[0].flat and not self.activated
        return self.products[0] if is_plain else None


@dataclass(frozen=True)
class Seen:
    """A tensor that a module returned."""

    shape: tuple[int, ...]
    flat: bool
    origin: Origin | None  # None if it was made out of sight, as in TorchScript
    read_again: bool  # whether a later product took it as its input

    @property
    def channels_last(self) -> bool:
        """Where nothing shows it, three axes are tokens, and more are a feature map."""
        axis = self.origin.channels if self.origin else None
        last = len(self.shape) - 1
        return axis == last if axis in (1, last) else last == 2


@dataclass
class Trace:
    """What `trace` saw. The network itself has the name ""."""

    results: dict[str, dict[Key, Seen]] = field(default_factory=dict)  # floats, by module
    mask: Key | None = None  # the input that some module took as its `attention_mask`
    dtypes: set[torch.dtype] = field(default_factory=set)  # those of the products
    calls: Counter[tuple[str, str]] = field(default_factory=Counter)  # by module and operation

    def site_of(self, product: Product) -> Operand | None:
        if (site := product.site) is None:
            return None
        return replace(site, later=self.calls[site.name, site.operation] - site.earlier - 1)


def trace(network: nn.Module, inputs: Inputs) -> Trace:
    inputs = inputs.copy()
    tracer = _Tracer(network, inputs)
    with ExitStack() as stack:
        for name, module in network.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):  # those take no hooks
                enter, leave = partial(tracer.enter, name), partial(tracer.leave, name)
                stack.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
                stack.enter_context(module.register_forward_hook(leave))
        with tracer:
            returned = libraries.run(network, inputs)
    tracer.note("", returned)
    return tracer.trace


class _Tracer(TorchFunctionMode):
    def __init__(self, network: nn.Module, inputs: Inputs) -> None:
        super().__init__()
        self.trace = Trace(mask=_MASK if _MASK in inputs.tensors else None)
        self._modules, self._inputs = dict(network.named_modules()), inputs
        self._running: list[str] = []
        self._count = 0
        self._origins = WeakTensorKeyDictionary({x: Origin() for x in inputs.tensors.values()})
        self._weights = WeakTensorKeyDictionary(dict.fromkeys(network.parameters()))
        self._read = WeakTensorKeyDictionary()

    def enter(self, name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        self._running.append(name)
        with suppress(TypeError, ValueError):  # a built-in function has no signature
            names = inspect.signature(module.forward).parameters
            kwargs = dict(zip(names, args, strict=False)) | kwargs
        for key, x in self._inputs.tensors.items():
            if x is kwargs.get("attention_mask") and x.ndim == 2:
                self.trace.mask = key

    def leave(self, name: str, module: nn.Module, args: Any, result: Any) -> None:
        self._running.pop()
        self.note(name, result)

    def note(self, name: str, result: Any) -> None:
        self.trace.results[name] = {
            key: Seen(tuple(x.shape), is_flat(x), self._origins.get(x), x in self._read)
            for key, x in tensors_in(result).items()
            if x.is_floating_point() or x.is_quantized
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        name, operands = operation_name(func), operands_of(args, kwargs)
        for x in tensors_in(args[0] if name == "setitem" else result).values():
            if operands and all(each in self._weights for each in operands):
                self._weights[x] = None
            elif self._is_product(name, operands, x):
                self._origins[x] = self._after_product(name, operands, x)
            elif known := [each for each in operands if each in self._origins]:
                self._origins[x] = self._after_other(name, known, x)
        self.trace.calls.update((module, name) for module in set(self._running))
        return result

    def _is_product(self, name: str, operands: list[Tensor], result: Tensor) -> bool:
        if name in ("sub", "mul"):  # each sample against each row of weights, as with prototypes
            has_rows = any(x in self._weights and x.squeeze().ndim > 1 for x in operands)
            return (
                has_rows
                and result.ndim == 3
                and any(x.shape[:2] == (self._inputs.size, 1) for x in operands)
            )
        return bool(_PRODUCTS.fullmatch(name))

    def _after_product(self, name: str, operands: list[Tensor], result: Tensor) -> Origin:
        self._count += 1
        self.trace.dtypes.add(result.dtype)
        convolves = name.startswith("conv")
        product = Product(self._count, None, is_flat(result), not convolves)
        for position, x in enumerate(operands):
            has_samples = x.ndim > 1 and len(x) == self._inputs.size and x not in self._weights
            if has_samples and self._running:
                owner = self._running[-1]
                earlier = self.trace.calls[owner, name]
                site = Operand(self._modules[owner], owner, earlier, 0, name, position)
                reads, source = self._read.setdefault(x, self._count), self._origins.get(x)
                product = replace(product, site=site, reads=reads, source=source and source.plain)
                break
        return Origin((product,), channels=1 if convolves else result.ndim - 1)

    def _after_other(self, name: str, operands: list[Tensor], result: Tensor) -> Origin:
        origins: list[Origin] = [self._origins[x] for x in operands]
        latest = max(origins, key=lambda origin: (origin.order, origin.activated))
        products = latest.products
        if not latest.activated and products and products[-1].flat:
            joined = {p.order: p for o in origins if not o.activated for p in o.products if p.flat}
            products = tuple(joined[order] for order in sorted(joined))
        source = max(operands, key=lambda x: (self._origins[x].channels is not None, x.numel()))
        channels = _follow(source, self._origins[source].channels, result)
        activated = latest.activated or bool(_ACTIVATIONS.search(name))
        return Origin(products, activated, 1 if name == "batch_norm" else channels)


def _follow(source: Tensor, axis: int | None, result: Tensor) -> int | None:
    """The axis of an operation's result that was `axis` of its source."""
    if axis is None or not 0 < axis < source.ndim:
        return None
    fitting = [each for each in range(1, result.ndim) if result.shape[each] == source.shape[axis]]
    if _shares_memory(source, result):  # a permutation takes each axis's stride along
        for each in fitting:
            if result.stride(each) == source.stride(axis):
                return each
    if result.ndim == source.ndim:
        return axis
    return (fitting[0] if axis == 1 else fitting[-1]) if fitting else None


def _shares_memory(a: Tensor, b: Tensor) -> bool:
    try:
        return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
    except RuntimeError:  # sparse tensors, and those under `vmap`, show no storage
        return False
