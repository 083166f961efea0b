"""Which layers a name, a pattern or `all` stands for."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from torch import nn

from pmg_dask._base.validation import unknown
from pmg_dask.errors import InputError
from pmg_dask.models.batches import Key
from pmg_dask.models.libraries import LOGITS, PROJECTED, TOKENS
from pmg_dask.models.tracing import Seen, Trace

PENULTIMATE = "penultimate"
"""The classifier's input, or the features of a network that has no classifier."""

OUTPUT = "output"
ALL = "all"

_WRAPPERS = re.compile(r"^((module|_orig_mod)\.)+")


class Layers:
    """The modules of a network that gave a row for each of the `samples` in a trace."""

    def __init__(self, network: nn.Module, trace: Trace, samples: int) -> None:
        self._network, self._trace, self._samples = network, trace, samples
        self.modules = {name: module for name, module in network.named_modules() if name}
        self.order = [*_by_output(network), PENULTIMATE, OUTPUT]
        self._usable = [
            name
            for name in self.order
            if trace.results.get(name) and self.result(name)[1].shape[:1] == (samples,)
        ]

    def result(self, name: str) -> tuple[Key, Seen]:
        """The tensor that stands for a module's result."""
        results = self._trace.results[name]
        keys = [key for key in [LOGITS, *PROJECTED, TOKENS, *results] if key in results]
        key = next((key for key in keys if results[key].shape[:1] == (self._samples,)), keys[0])
        return key, results[key]

    def chosen(self, given: Sequence[str], scores: Seen | None) -> dict[str, str]:
        """Each run's name, and its module's. `all` leaves out the layers that give `scores`."""
        module_names: dict[str, str] = {}
        for name in given:
            if name == ALL and name not in self.modules:
                module_names |= {each: each for each in [*self.blocks(scores), PENULTIMATE]}
            elif name in (PENULTIMATE, OUTPUT):
                module_names[name] = name
            elif set(name) & set("*?["):
                if not (matches := self._matching(name)):
                    raise InputError(f"no layer matches {name!r}: {self.choices(scores)}")
                module_names |= {each: each for each in matches}
            else:
                module_names[name] = self._named(name)
        return module_names

    def blocks(self, scores: Seen | None) -> list[str]:
        """The network's main parts, with the head's part and the stacks of blocks opened."""
        blocks = []
        for name in self._parts(self._network, "", scores):
            kind = type(self.modules[name]).__name__
            is_idle = kind in ("Identity", "Flatten") or "Drop" in kind
            if not is_idle and not self._gives(name, scores):
                blocks.append(name)
        return blocks

    def choices(self, scores: Seen | None) -> str:
        names = self.blocks(scores)
        shown = names if len(names) <= 30 else [*names[:10], "…", *names[-19:]]
        return f"choose with --layers (layers=) from {', '.join([*shown, OUTPUT])}"

    def _matching(self, pattern: str) -> list[str]:
        """As with files, `*` stays within one level. Leading levels may be left out."""
        parts = _WRAPPERS.sub("", pattern).split(".")

        def fits(name: str) -> bool:
            own = name.split(".")[-len(parts) :]
            return len(own) == len(parts) and all(map(fnmatchcase, own, parts, strict=True))

        matches = list(filter(fits, self._usable))
        return [name for name in matches if name.count(".") == len(parts) - 1] or matches

    def _named(self, name: str) -> str:
        if name not in self.modules:
            if len(matches := self._matching(name)) != 1:
                raise unknown("layer", name, [PENULTIMATE, OUTPUT, ALL, *self.modules])
            return matches[0]
        if name not in self._trace.results:
            raise InputError(f"the layer {name!r} is never called: {self.choices(None)}")
        if not self._trace.results[name]:
            raise InputError(f"the layer {name!r} gives no tensor of real numbers")
        return name

    def _gives(self, name: str, scores: Seen | None) -> bool:
        """Whether a layer's result comes from the head, or is the logits that it recalibrates."""
        seen = self.result(name)[1]
        if not (scores and scores.origin and seen.origin):
            return False
        heads = scores.origin.products
        sources = [head.source for head in heads if seen.shape == scores.shape]
        return any(product in (*heads, *sources) for product in seen.origin.products)

    def _parts(self, module: nn.Module, prefix: str, scores: Seen | None) -> Iterator[str]:
        kinds = Counter(_kind(*child) for child in module.named_children())
        for own, child in module.named_children():
            name = prefix + own
            is_stack = type(child) is nn.Sequential or any(map(_repeats, child.modules()))
            is_only_stack = is_stack and kinds[_kind(own, child)] == 1
            parts = []
            if name not in self._usable or is_only_stack or self._gives(name, scores):
                parts = list(self._parts(child, f"{name}.", scores))
            if parts or name in self._usable:
                yield from parts or [name]


def _kind(name: str, module: nn.Module) -> tuple[str, type]:
    """What the blocks of a series have in common, such as layer1 to layer4."""
    return re.sub(r"\d", "", name), type(module)


def _repeats(module: nn.Module) -> bool:
    """Whether a module is a list of blocks of one kind."""
    if not isinstance(module, nn.Sequential | nn.ModuleList):
        return False
    kinds = [type(child) for child in module if [*child.children()]]
    return len(set(kinds)) < len(kinds) or (len(module) == len(kinds) == 1)


def _by_output(module: nn.Module, prefix: str = "") -> Iterator[str]:
    """The names of a network's layers as they are declared, each after its own parts."""
    for name, child in module.named_children():
        yield from _by_output(child, f"{prefix}{name}.")
        yield prefix + name
