"""The spaces that Trimtab adds to Gymnasium's."""

from trimtab.spaces.kinds import Complex, Parameterized

__all__ = ["Complex", "Parameterized"]
