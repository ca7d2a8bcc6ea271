"""ATen's operators in terms of a graph's. PyTorch decomposes any other into these, if it can."""

from trimtab.pytorch.operators import arithmetic, fourier, layers, movement, resampling
from trimtab.pytorch.operators.rules import RULES

__all__ = ["RULES", "arithmetic", "fourier", "layers", "movement", "resampling"]
