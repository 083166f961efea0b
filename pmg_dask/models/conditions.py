"""The conditions under which a network is run for its embeddings. All are undone afterwards."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from pmg_dask.models.libraries import unmasked

_HALVES = (torch.float16, torch.bfloat16)


def unwrapped(network: nn.Module) -> nn.Module:
    """The network inside `torch.compile`, DataParallel and DistributedDataParallel."""
    while True:
        if isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
            network = network.module
        elif "_orig_mod" in dict(network.named_children()):  # torch has no public way to unwrap it
            network = network.get_submodule("_orig_mod")
        else:
            return network


@contextmanager
def evaluating(network: nn.Module, device: torch.device) -> Iterator[None]:
    """Eval mode, in float32, uncompiled, and with the caller's random numbers left as they are."""
    with ExitStack() as stack:
        for module in network.modules():
            stack.callback(setattr, module, "training", module.training)
        with suppress(NotImplementedError):  # an exported model has the mode of its export
            network.eval()
        if "torch._dynamo" in sys.modules:  # compiled code passes over hooks that came after it
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        if not _has_half_weights(network):
            stack.enter_context(_without_autocast(network, device))
        stack.enter_context(_without_tf32())
        stack.enter_context(unmasked(network))
        stack.enter_context(same_random_numbers(device))  # even starting a DataLoader draws one
        yield


def same_random_numbers(device: torch.device) -> Any:
    """A block after which torch's generators are as they were before it."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def _has_half_weights(network: nn.Module) -> bool:
    """Such a network runs as it is, since a copy in float32 might not fit the memory."""
    return any(weight.dtype in _HALVES for weight in network.parameters())


def widener(network: nn.Module) -> Callable[[Tensor], Tensor]:
    """A function that makes an input fit for the network once autocast is off."""
    halves = () if _has_half_weights(network) else _HALVES

    def widen(x: Tensor) -> Tensor:
        return x.float() if x.dtype in halves else x

    return widen


@contextmanager
def _without_autocast(network: nn.Module, device: torch.device) -> Iterator[None]:
    """The caller's, and any that a `forward` turns on, as it does under Accelerate."""
    if not torch.amp.is_autocast_available(device.type):
        yield
        return
    hooks: dict[nn.Module, Any] = {}

    def turn_off(module: nn.Module, _: Any) -> None:
        if torch.is_autocast_enabled(device.type):
            torch.set_autocast_enabled(device.type, False)
            needed.add(module)
        elif module not in needed:
            hooks[module].remove()

    needed: set[nn.Module] = set()
    with torch.autocast(device.type, enabled=False), ExitStack() as stack:
        for module in network.modules():
            if not isinstance(module, torch.jit.ScriptModule):
                hooks[module] = stack.enter_context(module.register_forward_pre_hook(turn_off))
        yield


@contextmanager
def _without_tf32() -> Iterator[None]:
    """cuDNN rounds to 10 bits by default, and matrix products do so on request.

    torch 2.9 added a second set of switches, and raises where the two sets disagree.
    """
    backends: Any = torch.backends
    with ExitStack() as stack:
        switches = []
        if hasattr(backends, "fp32_precision"):
            switches = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
            switches += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
        for switch in switches:
            stack.callback(_restore, switch, switch.fp32_precision)
        with suppress(RuntimeError):  # the caller uses the newer set alone
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            stack.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
            backends.cudnn.allow_tf32 = False
        for switch in switches:
            switch.fp32_precision = "ieee"
        yield


def _restore(switch: Any, precision: str) -> None:
    """A switch that followed its backend's setting goes on following it."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != precision:
        switch.fp32_precision = precision
