"""Convert the config of a TorchFort reinforcement learning system. See docs/torchfort.md."""

from trimtab.torchfort.conversion import Conversion, Loop, convert

__all__ = ["Conversion", "Loop", "convert"]
