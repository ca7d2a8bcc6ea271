"""Gymnasium environments, single or vector, behind one stepping interface."""

from trimtab.envs.adapters.base import Adapter, AnyEnv, spaces_of
from trimtab.envs.adapters.making import adapt, make_env, make_vector_env, open_env
from trimtab.envs.adapters.masks import MASK_KEY, needs_mask, offers_mask, with_action_mask

__all__ = [
    "MASK_KEY",
    "Adapter",
    "AnyEnv",
    "adapt",
    "make_env",
    "make_vector_env",
    "needs_mask",
    "offers_mask",
    "open_env",
    "spaces_of",
    "with_action_mask",
]
