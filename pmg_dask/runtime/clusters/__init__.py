"""The kinds of cluster: this machine, SLURM, Kubernetes, and one that is already running."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from pmg_dask.runtime.clusters import kinds as kinds

# Dask takes half a second to import, which a sweep with nothing to do is spared.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["kinds"])
