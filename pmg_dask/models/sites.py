"""The places in a network at which a tensor can be watched while it runs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pmg_dask.models.batches import Key, tensors_in

type See = Callable[[Tensor], Any]


def operation_name(function: Any) -> str:
    """`linear` for both `F.linear` and an exported model's `aten.linear.default`."""
    return getattr(function, "__name__", "").partition(".")[0].strip("_")


def operands_of(args: Any, kwargs: Any) -> list[Tensor]:
    return list(tensors_in((args, kwargs)).values())


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Give one object another method for a while."""
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)


@dataclass(frozen=True, eq=False)
class Site:
    module: Any
    name: str  # the module's, which is empty for the network itself
    earlier: int = 0  # how often a pass comes by before the time that counts
    later: int = 0  # and after it

    def watched(self, see: See) -> AbstractContextManager[Any]:
        """Show `see` the tensor each time that a pass comes by."""
        raise NotImplementedError


class Input(Site):
    """A module's first argument."""

    def watched(self, see: See) -> AbstractContextManager[Any]:
        def hook(_: nn.Module, args: Any, kwargs: Any) -> None:
            see(operands_of(args, kwargs)[0])

        return self.module.register_forward_pre_hook(hook, with_kwargs=True)

    def __str__(self) -> str:
        return f"the input of {self.name}"


@dataclass(frozen=True, eq=False)
class Output(Site):
    """One tensor of a module's result."""

    key: Key = ()

    def watched(self, see: See) -> AbstractContextManager[Any]:
        def hook(_: nn.Module, args: Any, result: Any) -> None:
            x = tensors_in(result)[self.key]
            see(x.to_padded_tensor(0.0) if x.is_nested else x)  # as nn.TransformerEncoder packs it

        return self.module.register_forward_hook(hook)

    def __str__(self) -> str:
        named = self.key and isinstance(self.key[-1], str)
        return f"the {self.key[-1] if named else 'output'} of {self.name or 'the model'}"


@dataclass(frozen=True, eq=False)
class Operand(Site):
    """An argument of an operation, such as `F.linear`, within a module."""

    operation: str = ""
    position: int = 0

    @contextmanager
    def watched(self, see: See) -> Iterator[None]:
        # Operations are watched only while the module runs, so the rest keeps its full speed.
        inside = ExitStack()

        def enter(*_: Any) -> None:
            inside.enter_context(_Watcher(self, see))

        with (
            inside,
            self.module.register_forward_pre_hook(enter),
            self.module.register_forward_hook(lambda *_: inside.close()),
        ):
            yield

    def __str__(self) -> str:
        if self.name and not [*self.module.children()]:
            call = f" in call {self.earlier + 1}" if self.earlier or self.later else ""
            return f"the input of {self.name}{call}"
        return f"the input of `{self.operation}` in {self.name or 'the model'}"


class _Watcher(TorchFunctionMode):
    def __init__(self, site: Operand, see: See) -> None:
        super().__init__()
        self._site, self._see = site, see

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation_name(func) == self._site.operation:
            operands = operands_of(args, kwargs)
            self._see(operands[min(self._site.position, len(operands) - 1)])
        return func(*args, **kwargs or {})


class PreLogits(Site):
    """What a timm model says that its classifier reads."""

    def watched(self, see: See) -> AbstractContextManager[Any]:
        forward_head = self.module.forward_head

        def both(*args: Any, **kwargs: Any) -> Any:
            see(forward_head(*args[:1], **kwargs | {"pre_logits": True}))
            return forward_head(*args, **kwargs)

        return replaced(self.module, "forward_head", both)

    def __str__(self) -> str:
        return "timm's pre_logits"


@contextmanager
def collected(sites: Iterable[Site]) -> Iterator[dict[Site, Tensor]]:
    """A mapping that holds, after the block, the tensor of each site that the pass came by."""
    at_sites: dict[Site, Tensor] = {}
    latest: dict[Site, deque[Tensor]] = {site: deque(maxlen=site.later + 1) for site in sites}
    with ExitStack() as stack:
        for site, seen in latest.items():
            stack.enter_context(site.watched(seen.append))
        yield at_sites
    at_sites.update({site: seen[0] for site, seen in latest.items() if seen})
