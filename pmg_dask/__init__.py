"""Find which classes a model will fail on, why, and what helps, from its embeddings.

`measure` takes one cloud, `analyze` one run in memory, and `sweep` a whole store. `diagnose`,
`correlate` and `write_report` turn their results into an answer, and `improve` gives a remedy.
"""

import sys

import lazy_loader

__version__ = "0.3.0"

# __init__.pyi lists the public names. Each loads on first use, so that a command pays only for the
# libraries that it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

if (_ipython := sys.modules.get("IPython")) and hasattr(_shell := _ipython.get_ipython(), "kernel"):
    from pmg_dask.report.notebook import register as _register

    _register(_shell)
