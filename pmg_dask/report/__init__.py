"""The report: figures, and the page that holds them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["parallax"])
