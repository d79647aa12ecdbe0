"""Option pricers, their surrogates, and portfolio risk from them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["pricers", "scenarios"])
