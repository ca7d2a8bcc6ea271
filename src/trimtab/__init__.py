"""Reinforcement learning that plugs into a loop somebody else owns."""

import lazy_loader

from trimtab import envs  # noqa: F401 (it registers the `trimtab/...` ids with Gymnasium)

__version__ = "0.1.0"

# The names in __init__.pyi load on first use, so that a tabular agent never loads JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
