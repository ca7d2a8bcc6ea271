"""Reinforcement learning that plugs into a loop somebody else owns."""

from importlib import import_module
from typing import TYPE_CHECKING

from trimtab import spaces
from trimtab.errors import (
    CheckpointError,
    ConfigError,
    ContractError,
    DivergedError,
    TrimtabError,
    TrimtabWarning,
)

__version__ = "0.1.0"
