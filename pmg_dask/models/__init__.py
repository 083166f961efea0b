"""From networks to embeddings, and a penalty on their geometry. This needs the `torch` extra."""

from typing import Any

import lazy_loader

from pmg_dask._base.extras import require_torch

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name in __all__:
        require_torch()
    return _load(name)
